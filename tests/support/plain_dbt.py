"""A tiny dbt project with the macro package installed, run by plain dbt in this process."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import yaml
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner
from dbt.contracts.graph.manifest import Manifest
from dbt.parser.manifest import extended_mashumaro_encoder, extended_mashumuro_decoder
from dbt_common.tests import disable_test_caching, enable_test_caching

PACKAGE = Path(__file__).parents[2] / "dbt" / "metadag"

SHIM = """
{% macro get_incremental_replace_window_sql(arg_dict) %}
    {{ return(metadag.get_incremental_replace_window_sql(arg_dict)) }}
{% endmacro %}
"""


def check(kind, name, config=None, **arguments):
    """An entry of `data_tests` for one of the package's tests."""
    return {f"metadag.{kind}": {"name": name, "config": config or {}, "arguments": arguments}}


@dataclass
class DuckDatabase:
    """A DuckDB file with the methods of `support.database.Database`."""

    path: Path
    session_zone: str = "UTC"

    def output(self, schema="analytics"):
        return {"type": "duckdb", "path": str(self.path), "schema": schema, "settings": {"TimeZone": self.session_zone}}

    def run(self, sql):
        # dbt-duckdb keeps the file open after an invocation, and DuckDB refuses a second configuration of it.
        DuckDBConnectionManager.close_all_connections()
        with closing(duckdb.connect(str(self.path))) as connection:
            return connection.execute(sql).fetchall()

    def value(self, sql):
        return self.run(sql)[0][0]


@dataclass
class Outcome:
    results: dict
    messages: list
    deprecations: list

    @property
    def log(self):
        return "\n".join(self.messages)

    @property
    def statuses(self):
        return {name: str(result.status) for name, result in self.results.items()}

    @property
    def failures(self):
        """How many rows each data test returned. A test that broke is left out."""
        return {name: result.failures for name, result in self.results.items() if result.status in ("pass", "fail")}

    def error(self, name):
        """The node's error message, on one line."""
        result = self.results[name]
        assert result.status == "error", f"{name} ended as {result.status}"
        return " ".join(result.message.split())

    def sql(self, name):
        return self.results[name].node.compiled_code


class Project:
    """Parsed once without vars, as under the factory, and again only after a file changes."""

    def __init__(self, root, db):
        self.root = root
        self.db = db
        self.parsed = None
        self.parse_events = []
        self.properties = {"version": 2}
        self.write("dbt_project.yml", yaml.safe_dump({"name": "tiny", "profile": "tiny"}))
        self.write("packages.yml", yaml.safe_dump({"packages": [{"local": str(PACKAGE)}]}))
        self.write("profiles.yml", yaml.safe_dump({"tiny": {"target": "t", "outputs": {"t": db.output()}}}))
        self.write("macros/metadag.sql", SHIM)
        # The link that `dbt deps` makes for a local package.
        (root / "dbt_packages").mkdir()
        (root / "dbt_packages" / "metadag").symlink_to(PACKAGE)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        self.parsed = None

    def declare(self, section, entry):
        """Adds an entry to a section of the properties file, replacing one of the same name."""
        others = [other for other in self.properties.get(section, []) if other["name"] != entry["name"]]
        self.properties[section] = [*others, entry]
        self.write("models/properties.yml", yaml.safe_dump(self.properties, allow_unicode=True, sort_keys=False))

    def model(self, name, sql, tests=(), columns=(), **config):
        self.write(f"models/{name}.sql", sql)
        self.declare("models", {"name": name, "config": config, "data_tests": list(tests), "columns": list(columns)})

    def batched(self, name, sql, incrementality, **config):
        config = {"materialized": "incremental", "incremental_strategy": "replace_window", **config}
        self.model(name, sql, meta={"incrementality": incrementality}, **config)

    def invoke(self, *args, vars=None, test_meta=None):
        """Runs a dbt command. `test_meta` goes into the meta of every test node, as the factory puts it there."""
        if self.parsed is None:
            manifest, self.parse_events = self.call(["parse"])
            self.parsed = manifest.to_msgpack(extended_mashumaro_encoder)
        # Compiling changes the nodes, so each invocation gets its own copy.
        manifest = Manifest.from_msgpack(self.parsed, decoder=extended_mashumuro_decoder)
        for node in manifest.nodes.values():
            if node.resource_type == "test":
                node.config.meta = {**node.config.meta, **(test_meta or {})}
        manifest.build_flat_graph()
        run, events = self.call([*args, "--vars", json.dumps(vars or {})], manifest)
        return Outcome(
            results={result.node.name: result for result in run.results},
            messages=[event.msg for event in events if event.level != "debug"],
            deprecations=[event.msg for event in self.parse_events + events if "Deprecat" in event.name],
        )

    def succeed(self, *args, **options):
        outcome = self.invoke(*args, **options)
        assert set(outcome.statuses.values()) <= {"success", "pass"}, outcome.log
        assert outcome.results, outcome.log
        return outcome

    def call(self, args, manifest=None):
        events = []
        paths = ["--project-dir", str(self.root), "--profiles-dir", str(self.root)]
        quiet = [
            "--log-level",
            "none",
            "--log-level-file",
            "none",
            "--no-send-anonymous-usage-stats",
            "--no-write-json",
        ]
        runner = dbtRunner(manifest=manifest, callbacks=[lambda event: events.append(event.info)])
        # Two savings: dbt's test cache parses each macro once a process, and every new adapter
        # inspects the whole call stack a dozen times, which is short on a thread and long under pytest.
        enable_test_caching()
        with ThreadPoolExecutor() as thread:
            result = thread.submit(runner.invoke, [*args, *paths, *quiet]).result()
        disable_test_caching()
        if result.exception:
            raise result.exception
        return result.result, events
