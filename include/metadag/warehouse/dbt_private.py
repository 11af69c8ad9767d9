"""Every use of dbt's internals.

This file also runs as a script in a dbt venv that has no metadag, so it imports only dbt and the standard library,
and `Dbt`'s public methods take and return only what JSON can carry.
"""

from __future__ import annotations

import hashlib
import json
import marshal
import multiprocessing
import os
import re
import selectors
import sqlite3
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import is_dataclass, replace
from functools import cache, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dbt.adapters.base import available
from dbt.adapters.factory import FACTORY
from dbt.cli.main import dbtRunner
from dbt.config import RuntimeConfig
from dbt.context.providers import generate_runtime_macro_context
from dbt.contracts import project
from dbt.contracts.graph import nodes
from dbt.contracts.graph.manifest import Manifest
from dbt.flags import get_flags, set_from_args
from dbt.parser.manifest import extended_mashumaro_encoder as pack
from dbt.parser.manifest import extended_mashumuro_decoder as unpack
from dbt.plugins.manager import PluginManager
from dbt.task.runnable import GraphRunnableTask
from dbt.version import __version__ as dbt_version
from dbt_common.behavior_flags import BehaviorFlagRendered
from dbt_common.clients import jinja
from dbt_common.context import set_invocation_context
from dbt_common.events.event_manager_client import cleanup_event_logger
from dbt_common.exceptions import DbtRuntimeError

from dbt import mp_context

# dbt's selectors match by prefix and by bare name, so exact nodes are picked by a tag of our own.
_TAG = "metadag_selected"
_SPLIT = ("nodes", "sources", "unit_tests", "functions")
_HAS_SCHEMA = "select 1 from pg_namespace where nspname = %s"
_SECRET_KEY = re.compile("pass|token|secret|private_key|access_key|api_key|key_id|authorization", re.IGNORECASE)
_PASSWORD = re.compile(r"(?:password|token|AccountKey)=([^\s;&]+)|://[^:/@]+:([^@]+)@", re.IGNORECASE)
_GRAPH_ONLY = ("exposures", "metrics", "semantic_models", "saved_queries")

# To name the module that declared a flag, dbt reads the source of the whole call stack: 22 times for each adapter,
# which is a quarter of a warm batch. The name appears only in a deprecation notice.
BehaviorFlagRendered._default_source = staticmethod(lambda: "dbt.adapters")
# Each invocation would list every module on the path again, to find dbt's plugins.
PluginManager.get_prefixed_modules = staticmethod(cache(PluginManager.get_prefixed_modules))


class SavedParse:
    """A manifest cut into nodes, so that an invocation decodes only those it needs."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False)

    @staticmethod
    def write(path: Path, manifest: Manifest, stamp: Mapping[str, Any], manifest_json: bytes) -> None:
        whole = unpack(manifest.to_msgpack(pack))
        parts = {f"graph:{name}": section for name, section in whole.pop("flat_graph").items()}
        parts |= {"graph": list(manifest.flat_graph), "stamp": stamp, "json": manifest_json}
        parts["hooks"] = [id for id, node in whole["nodes"].items() if node["resource_type"] == "operation"]
        parts["rest"] = {name: whole.pop(name, {}) for name in (*_SPLIT, *_GRAPH_ONLY, "disabled")}
        parts |= {id: [name, node] for name in _SPLIT for id, node in parts["rest"][name].items()}
        parts["base"] = {**whole, "files": {}, "macros": {}, "docs": {}, "parent_map": None, "child_map": None}
        parts["macros"] = {**parts["base"], "macros": whole["macros"]}
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with closing(sqlite3.connect(draft)) as db, db:
                db.execute("create table part (name text primary key, data blob)")
                db.executemany("insert into part values (?, ?)", ((name, pack(part)) for name, part in parts.items()))
            draft.replace(path)

    def _packed(self, name: str) -> Any:
        row = self._db.execute("select data from part where name = ?", (name,)).fetchone()
        return row and row[0]

    def get(self, name: str) -> Any:
        return (packed := self._packed(name)) and unpack(packed)

    def manifest(self, ids: list[str] | None) -> Manifest:
        """Always a fresh one, since dbt compiles into it. None gives every node."""
        parts = self.get("rest") if ids is None else self._around(ids)
        manifest = Manifest.from_msgpack(pack({**self.get("base"), **parts}), decoder=unpack)
        manifest.macros = dict(_macros(self._packed("macros")))
        manifest.flat_graph = _Graph(self)
        for name in ("resolve_source", "resolve_ref", "resolve_metric") if ids is not None else ():
            setattr(manifest, name, partial(self._resolve, getattr(manifest, name), name))
        return manifest

    def _resolve(self, nearby: Callable[..., Any], name: str, *arguments: Any) -> Any:
        """A call that dbt's parse did not see, as under `is_incremental()`, may name any node of the project."""
        return nearby(*arguments) or getattr(self.manifest(None), name)(*arguments)

    def _around(self, ids: list[str]) -> dict[str, dict[str, Any]]:
        """The nodes, and what they can ref: their parents, through those that are inlined or unit tested."""
        parts: dict[str, dict[str, Any]] = {name: {} for name in _SPLIT}
        queue, opened = [(id, True) for id in (*ids, *self.get("hooks"))] if ids else [], set()
        while queue:
            id, is_run = queue.pop()
            if id in opened or not (found := self.get(id)):
                continue
            section, node = found
            parts[section][id] = node
            if is_run or node["config"].get("materialized") == "ephemeral":
                opened.add(id)
                queue += [(parent, section == "unit_tests") for parent in node.get("depends_on", {}).get("nodes", ())]
        present = {id for section in parts.values() for id in section}
        for members in parts.values():
            for links in (node.get("depends_on", {}) for node in members.values()):
                if "nodes" in links:
                    links["nodes"] = [id for id in links["nodes"] if id in present]
        return parts

    def close(self) -> None:
        self._db.close()


@lru_cache(maxsize=1)
def _macros(packed: bytes) -> Any:
    """They are most of a small manifest, and dbt does not change them, so a process decodes them once."""
    return Manifest.from_msgpack(packed, decoder=unpack).macros


class _Graph(Mapping[str, Any]):
    """Jinja's `graph`: always the whole project, read only if a macro looks."""

    def __init__(self, saved: SavedParse) -> None:
        self._saved = saved
        self._sections = dict.fromkeys(saved.get("graph"))

    def __getitem__(self, name: str) -> Any:
        if self._sections[name] is None:
            self._sections[name] = self._saved.get(f"graph:{name}")
        return self._sections[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sections)

    def __len__(self) -> int:
        return len(self._sections)


class Dbt:
    """One project and target: a parse, a connection of our own, and any number of invocations."""

    def __init__(self, log: Callable[[str, str], None], may_write: Callable[[dict[str, Any]], bool]) -> None:
        """`may_write` is asked about each write of a batch, on dbt's thread, while its transaction is open."""
        self._log, self._may_write = log, may_write
        self._asking = threading.RLock()
        self._writer: Any = None
        self._is_compiling = False
        self._queries: list[str] = []
        """Those that macros ran while dbt compiled the nodes of this invocation."""
        self._packages: dict[Any, Any] = {}
        self._adapter: Any = None
        self._saved: Any = None
        self._undo = ExitStack()
        # dbt wants only locks of it. Those of its own choice start a further process, to track them.
        self._undo.enter_context(_replaced(mp_context, "_MP_CONTEXT", multiprocessing.get_context("fork")))
        self._undo.enter_context(_replaced(GraphRunnableTask, "run_queue", _cancelling(GraphRunnableTask.run_queue)))
        cleanup_event_logger()

    def configure(self, project_dir: str, profiles_dir: str, profile: str, target: str, vars: Any) -> dict[str, Any]:
        options = {"project_dir": project_dir, "profiles_dir": profiles_dir, "profile": profile, "target": target}
        self._options = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
        self._vars = vars
        set_invocation_context(os.environ)
        set_from_args(Namespace(**options, vars=vars, threads=None, which="run"), None)
        self._flags = get_flags()
        self._config = config = RuntimeConfig.from_args(self._flags)
        if config.credentials.type == "postgres":
            kind = FACTORY.get_adapter_class_by_name("postgres")
            self._undo.enter_context(_replaced(kind, "get_relation", _find_on_postgres))
            self._undo.enter_context(_replaced(kind, "_schema_is_cached", lambda *_: False))
        return {
            "adapter": config.credentials.type,
            "database": config.credentials.database,
            "schema": config.credentials.schema,
            "file": getattr(config.credentials, "path", None),
            "profile": config.profile_name,
            "target": config.target_name,
            "vars": json.loads(json.dumps({**config.vars.to_dict(), **vars}, default=str)),
            "project_vars": json.loads(json.dumps(config.vars.to_dict(), default=str)),
            "threads": config.threads,
            "partial_parse": (config.flags or {}).get("partial_parse", True),
            "packages_dir": config.packages_install_path,
            "packages": [getattr(package, "local", None) for package in config.packages.packages],
        }

    def install_packages(self, scratch: str) -> None:
        self._call(["deps"], scratch, self._vars)

    def load_parse(self, folder: str, only_for: str | None) -> str:
        """Reuses the saved parse only if nothing that dbt read for it has changed. Returns a digest of all that.

        `only_for` names the run, where partial parsing is off.
        """
        path, inputs, is_partial = Path(folder, "parse.sqlite"), [*self._inputs(), only_for], not only_for
        self._saved = SavedParse(path) if path.exists() else None
        stamp = self._saved and self._saved.get("stamp")
        if not stamp or stamp["digest"] != _digest(inputs, _environment(stamp["environment"])):
            manifest = self._call(["parse", "--write-json", _switch("partial-parse", is_partial)], folder, self._vars)
            names = sorted(manifest.env_vars)
            stamp = {"digest": _digest(inputs, _environment(names)), "environment": names}
            SavedParse.write(path, manifest, stamp, Path(folder, "target", "manifest.json").read_bytes())
            self._saved = SavedParse(path)
        self._undo.enter_context(_replaced(jinja.template_cache, "get_node_template", _compiler(Path(folder, "jinja"))))
        return str(stamp["digest"])

    def _inputs(self) -> list[Any]:
        config = self._config
        root = Path(config.project_root)
        folders = {*config.all_source_paths, *config.test_paths, *config.docs_paths, config.packages_install_path}
        files = [str(path) for pattern in ("*.yml", "*.yaml", ".dbtignore") for path in root.glob(pattern)]
        for folder in folders:
            for parent, children, names in os.walk(root / folder, followlinks=True):
                # A local package may hold the project that installs it, and its own build output.
                if "dbt_project.yml" in names:
                    children[:] = set(children) - {"target", "logs", "dbt_packages", ".git", ".venv"}
                files += [f"{parent}/{name}" for name in names]
        stats = []
        for file in sorted(files):
            with suppress(FileNotFoundError):
                stats.append((file, os.stat(file)))  # noqa: PTH116
        return [
            [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats],
            config.to_target_dict(),
            self._vars,
            _environment(sorted({*config.project_env_vars, *self._package_env_names()})),
            dbt_version,
            Path(__file__).stat().st_mtime_ns,
        ]

    def _package_env_names(self) -> Iterator[str]:
        """dbt does not record which variables the packages' own dbt_project.yml files read."""
        for file in Path(self._config.project_root, self._config.packages_install_path).glob("*/dbt_project.yml"):
            text = file.read_text(encoding="utf-8")
            yield from (name for name in os.environ if name in text and "env_var" in text)

    def write_manifest(self, path: str) -> None:
        Path(path).write_bytes(self._saved.get("json"))

    def select(self, selection: str, scratch: str) -> list[str]:
        command = ["ls", "--select", selection, "--indirect-selection=empty", "--output=json", "--no-write-json"]
        rows = self._call([*command, "--output-keys", "unique_id"], scratch, self._vars, self._saved.manifest(None))
        return [json.loads(row)["unique_id"] for row in rows]

    def invoke(
        self, command: list[str], ids: list[str], scratch: str, vars: Any, configs: dict[str, Any], reparse: bool
    ) -> list[dict[str, Any]]:
        """Runs exactly these nodes. `configs` sets `where` and adds to `meta`, node by node."""
        vars, self._queries, self._is_compiling = {**self._vars, **vars}, [], False
        if reparse:
            manifest = self._call(["parse", "--no-partial-parse", "--no-write-json"], scratch, vars)
        else:
            manifest = self._saved.manifest(ids)
        for id in ids:
            node = manifest.expect(id)
            (node.config.tags if id in manifest.unit_tests else node.tags).append(_TAG)
            if "where" in configs.get(id, ()):
                node.config.where = configs[id]["where"]
            if "meta" in configs.get(id, ()):
                node.config.meta = {**node.config.meta, **configs[id]["meta"]}
        if "metadag_window" in vars and self._config.credentials.type == "trino":
            # Trino's temporary relations are ordinary ones, and batches that run at once would share their name.
            macro, start = manifest.macros["macro.dbt.make_temp_relation"], vars["metadag_window"]["start"]
            sql = macro.macro_sql.replace("__dbt_tmp", "__dbt_tmp_" + re.sub(r"\D", "", start))
            manifest.macros[macro.unique_id] = replace(macro, macro_sql=sql)
            # A manifest that was just parsed has indexed the old one.
            manifest._macros_by_package = manifest._macros_by_name = None
        exact = [f"--select=tag:{_TAG}", "--indirect-selection=empty", "--no-populate-cache"]
        with self._asking_before_writes(ids if "metadag_window" in vars else []), self._shortcuts(command):
            results = self._call([*command, *exact], scratch, vars, manifest, self._relay).results
        return [
            {
                "id": result.node.unique_id,
                "status": str(result.status),
                "message": result.message or "",
                "failures": result.failures,
                "sql": getattr(result.node, "compiled_code", None) or "",
            }
            for result in results
        ]

    def _shortcuts(self, command: list[str]) -> ExitStack:
        """Spares an invocation what `configure`, an earlier invocation or the caller has done already."""
        load = RuntimeConfig.load_projects

        def load_once(config: Any, paths: Any) -> Any:
            if (paths := tuple(paths)) not in self._packages:
                self._packages[paths] = list(load(config, paths))
            return self._packages[paths]

        shortcuts = ExitStack()
        shortcuts.enter_context(_replaced(RuntimeConfig, "load_projects", load_once))
        shortcuts.enter_context(_replaced(RuntimeConfig, "validate", lambda _: None))
        # A test that stores its failures has a schema of its own.
        if command[0] in ("run", "seed", "snapshot"):
            shortcuts.enter_context(_replaced(GraphRunnableTask, "create_schemas", lambda *_: None))
        return shortcuts

    def _asking_before_writes(self, ids: list[str]) -> Any:
        """Every incremental materialization looks up its strategy first, even when it goes on to create the table."""
        kind = FACTORY.get_adapter_class_by_name(self._config.credentials.type)
        find = kind.get_incremental_strategy_macro

        def wrap(adapter: Any, context: dict[str, Any], name: str) -> Any:
            strategy, model, asked = find(adapter, context, name), context["model"], []

            def ask(**write: Any) -> None:
                asked.append(True)
                bounds = [str(model["batch"][f"event_time_{end}"]) for end in ("start", "end") if model.get("batch")]
                with self._asking, _replaced(self, "_writer", adapter):
                    if not self._may_write(
                        {**write, "sql": context["compiled_code"], "microbatch": bounds, "queries": self._queries}
                    ):
                        raise DbtRuntimeError("metadag stopped this write.")

            def checked_strategy(arguments: dict[str, Any]) -> Any:
                columns = [adapter.quote(column.name) for column in arguments["dest_columns"]]
                predicates = arguments["incremental_predicates"] or []
                ask(incoming=str(arguments["temp_relation"]), columns=columns, predicates=predicates)
                return strategy(arguments)

            def check_written() -> str:
                ask(is_done=bool(asked))
                return ""

            if model["unique_id"] not in ids:
                return strategy
            # The first post-hook precedes the commit. It is the only place to look at a table that is being created.
            context["metadag_check_written"] = check_written
            context["post_hooks"].insert(0, {"sql": "{{ metadag_check_written() }}", "transaction": True})
            return checked_strategy

        return _replaced(kind, "get_incremental_strategy_macro", wrap)

    def _call(self, command: list[str], scratch: str, vars: Any, manifest: Any = None, relay: Any = None) -> Any:
        quiet = ["--log-level=none", "--log-level-file=none", "--no-use-colors", "--no-send-anonymous-usage-stats"]
        paths = [f"--log-path={scratch}/logs", *([] if command == ["deps"] else [f"--target-path={scratch}/target"])]
        arguments = [*command, *self._options, *quiet, *paths, "--vars", json.dumps(vars, default=str)]
        outcome = dbtRunner(manifest, [relay] if relay else []).invoke(arguments)
        if outcome.exception:
            raise outcome.exception
        return outcome.result

    def _relay(self, event: Any) -> None:
        if event.info.name in ("NodeCompiling", "NodeExecuting"):
            self._is_compiling = event.info.name == "NodeCompiling"
        elif event.info.name == "SQLQuery" and self._is_compiling:
            self._queries.append(event.data.sql)
        if event.info.level in ("info", "warn", "error") and event.info.msg.strip():
            self._log(event.info.level, event.info.msg)

    @contextmanager
    def _connected(self, with_macros: bool = False) -> Iterator[Any]:
        """An adapter that dbt's registry holds only for the moment, so that its connection outlives invocations."""
        kind = self._config.credentials.type
        if not self._adapter:
            self._adapter = FACTORY.get_adapter_class_by_name(kind)(self._config, mp_context.get_mp_context())
            self._adapter.set_macro_context_generator(generate_runtime_macro_context)
            # dbt keeps a connection for each thread. Ours holds locks, so it is one for all.
            self._adapter.connections.get_thread_identifier = lambda: "metadag"
            self._adapter.connections.set_connection_name("metadag")
        if with_macros or kind != "postgres":
            self._adapter.set_macro_resolver(self._adapter.get_macro_resolver() or self._saved.manifest([]))
        if not self._writer:
            FACTORY.adapters[kind] = self._adapter
        try:
            if (
                kind == "postgres"
                and not (handle := self._adapter.connections.get_thread_connection().handle).autocommit
            ):
                handle.commit()
                handle.autocommit = True
            yield self._adapter
            # An open transaction would keep read locks that dbt's own statements wait for.
            connections = self._adapter.connections
            if not connections.get_thread_connection().transaction_open and kind != "postgres":
                connections.begin()
            if connections.get_thread_connection().transaction_open:
                connections.commit()
        finally:
            if not self._writer:
                del FACTORY.adapters[kind]

    def query(self, sql: str, bindings: list[Any] | None) -> list[list[Any]]:
        with self._connected() as adapter:
            if adapter.type() == "postgres":
                return _query_postgres(adapter.connections.get_thread_connection().handle, sql, bindings)
            return _rows(adapter.add_query(sql, bindings=bindings)[1])

    def query_in_write(self, sql: str) -> list[list[Any]]:
        """From within `may_write`: on dbt's own connection, which sees the rows that are not committed."""
        return _rows(self._writer.add_query(sql, auto_begin=False)[1])

    def placeholder(self) -> str:
        if self._config.credentials.type == "postgres":
            return "%s"
        with self._connected() as adapter:
            return str(adapter.execute_macro("get_binding_char")).strip()

    def column_type(self, sql: str) -> str:
        """Of a query's first column. From within `may_write`, this and the next look through dbt's own connection."""
        with nullcontext(self._writer) if self._writer else self._connected() as adapter:
            return str(adapter.get_column_schema_from_query(sql)[0].dtype)

    def column_names(self, sql: str) -> list[str]:
        with nullcontext(self._writer) if self._writer else self._connected() as adapter:
            return [column[0] for column in adapter.add_query(sql, auto_begin=False)[1].description]

    def relation_kinds(self, database: str | None, schema: str, names: list[str]) -> dict[str, str]:
        """Of at least those of the names that exist, in any letter case."""
        with self._connected() as adapter:
            if adapter.type() == "postgres":
                found = _list_on_postgres(adapter, database, schema, names)
            else:
                found = adapter.list_relations_without_caching(self._relation(database, schema, None))
            return {relation.identifier: str(relation.type) for relation in found}

    def has_schema(self, database: str | None, schema: str) -> bool:
        if self._config.credentials.type == "postgres":
            return bool(self.query(_HAS_SCHEMA, [schema]))
        with self._connected() as adapter:
            return bool(adapter.check_schema_exists(database, schema))

    def create_schema(self, database: str | None, schema: str) -> None:
        # Even `if not exists` needs the right to create schemas.
        if not self.has_schema(database, schema):
            with self._connected(with_macros=True) as adapter:
                adapter.create_schema(self._relation(database, schema, None))

    def quote(self, database: str | None, schema: str, identifier: str) -> str:
        return str(self._relation(database, schema, identifier))

    def _relation(self, database: str | None, schema: str, identifier: str | None) -> Any:
        kind = FACTORY.get_relation_class_by_name(self._config.credentials.type)
        return kind.create(database=database, schema=schema, identifier=identifier, quote_policy=self._config.quoting)

    def secrets(self) -> list[str]:
        values: list[Any] = [value for name, value in os.environ.items() if name.startswith("DBT_ENV_SECRET")]
        credentials = getattr(getattr(self, "_config", None), "credentials", None)
        values += _secrets_in(vars(credentials)) if credentials else []
        return [value for value in values if isinstance(value, str) and value.strip()]

    def disconnect(self) -> None:
        adapter, self._adapter = self._adapter, None
        if adapter:
            adapter.cleanup_connections()
            # DuckDB otherwise keeps its file locked until the process ends.
            getattr(adapter.connections, "close_all_connections", lambda: None)()

    def close(self) -> None:
        self._undo.close()
        self.disconnect()
        if self._saved:
            self._saved.close()


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _query_postgres(handle: Any, sql: str, bindings: list[Any] | None) -> list[list[Any]]:
    """Waits in Python, not in the driver, so that a signal is handled at once and takes the query with it."""
    from psycopg2 import extensions

    def wait(connection: Any) -> None:
        while (state := connection.poll()) != extensions.POLL_OK:
            with selectors.DefaultSelector() as selector:
                is_reading = state == extensions.POLL_READ
                selector.register(connection, selectors.EVENT_READ if is_reading else selectors.EVENT_WRITE)
                try:
                    selector.select()
                except BaseException:
                    connection.cancel()
                    raise

    earlier = extensions.get_wait_callback()
    extensions.set_wait_callback(wait)
    try:
        cursor = handle.cursor()
        cursor.execute(sql, bindings)
    finally:
        extensions.set_wait_callback(earlier)
    return _rows(cursor)


def _secrets_in(value: Any, key: str = "") -> Iterator[str]:
    """At any depth of a profile: the values of keys that name a secret, and the passwords within addresses."""
    if isinstance(value, str):
        yield from [value] if _SECRET_KEY.search(key) else ["".join(found) for found in _PASSWORD.findall(value)]
    elif isinstance(value, list | tuple):
        yield from (secret for item in value for secret in _secrets_in(item, key))
    elif isinstance(value, dict) or is_dataclass(value):
        for name, item in (value if isinstance(value, dict) else vars(value)).items():
            yield from _secrets_in(item, str(name))


def _rows(cursor: Any) -> list[list[Any]]:
    rows = cursor.fetchall() if cursor.description else []
    return [[v if v is None or isinstance(v, int | str) else str(v) for v in row] for row in rows]


def _cancelling(run_queue: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """dbt cancels its queries on Ctrl-C and on exit, but knows nothing of Airflow's timeouts."""

    def run(task: Any, pool: Any) -> None:
        try:
            run_queue(task, pool)
        except BaseException as error:
            if not isinstance(error, Exception | KeyboardInterrupt | SystemExit):
                task._cancel_connections(pool)
            raise

    return run


def _list_on_postgres(adapter: Any, database: str | None, schema: str, names: list[str]) -> list[Any]:
    """dbt lists the whole schema to find one relation, which in a large project costs more than the batch."""
    _, cursor = adapter.add_query(
        "select relname, nspname, relkind from pg_class join pg_namespace on relnamespace = pg_namespace.oid "
        "where lower(nspname) = lower(%s) and relkind in ('r', 'p', 'v', 'm') "
        "and lower(relname) in (select lower(name) from unnest(%s) as name)",
        auto_begin=False,
        bindings=[schema, names],
    )
    kinds, quoted = {"v": "view", "m": "materialized_view"}, dict.fromkeys(("database", "schema", "identifier"), True)
    return [
        adapter.Relation.create(database, schema, name, type=kinds.get(kind, "table"), quote_policy=quoted)
        for name, schema, kind in cursor.fetchall()
    ]


@available.parse_none  # type: ignore[untyped-decorator]
def _find_on_postgres(adapter: Any, database: str, schema: str, identifier: str) -> Any:
    adapter.verify_database(database)
    found = _list_on_postgres(adapter, database, schema, [identifier])
    return next(iter(adapter._make_match(found, database, schema, identifier)), None)


def _compiler(folder: Path) -> Callable[[Any], Any]:
    """Keeps each macro's compiled code on disk, under a digest of its text."""
    folder.mkdir(exist_ok=True)
    templates = jinja.template_cache.file_cache

    def template_of(macro: Any) -> Any:
        if macro.macro_sql not in templates:
            environment = jinja.get_environment(macro)
            file = folder / _digest(macro.macro_sql, sys.version, dbt_version, jinja.jinja2.__version__)
            if not file.exists():
                with jinja.catch_jinja(macro), tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    draft.write(marshal.dumps(environment.compile(macro.macro_sql)))
                Path(draft.name).replace(file)
            code, names = marshal.loads(file.read_bytes()), environment.make_globals({})
            templates[macro.macro_sql] = environment.template_class.from_code(environment, code, names)
        return templates[macro.macro_sql]

    return template_of


def warm_up() -> None:
    """Does what dbt does once in a process, whatever the project: late imports, and schemas built from its classes."""
    for module in ("task.run", "task.test", "task.seed", "task.snapshot"):
        import_module(f"dbt.{module}")
    adapters = [name for name in ("postgres",) if find_spec(f"dbt.adapters.{name}")]
    for name in adapters:
        import_module(f"dbt.adapters.{name}.__version__")
    import_module("dbt_common.clients.agate_helper")
    PluginManager.get_prefixed_modules()
    configs = (project.Project, project.ProjectFlags, project.PackageConfig, project.ProfileConfig)
    for kind in (*configs, project.Configuration, *map(FACTORY.load_plugin, adapters)):
        kind.json_schema()
    # A class compiles its readers and writers on their first call, even one that then fails.
    for kind in (*configs, nodes.ModelNode, nodes.GenericTestNode, nodes.SourceDefinition):
        for call in (partial(kind.from_dict, {}), partial(kind.to_dict, object.__new__(kind))):
            with suppress(Exception):
                call()
    Manifest.from_msgpack(Manifest().to_msgpack(pack), decoder=unpack)


def _switch(flag: str, on: bool) -> str:
    return f"--{flag}" if on else f"--no-{flag}"


def _environment(names: list[str]) -> list[tuple[str, str | None]]:
    return [(name, os.environ.get(name)) for name in names]


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def serve() -> None:
    """Answers calls, one JSON line each, until standard input closes."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send(**message: Any) -> None:
        replies.write(json.dumps(message) + "\n")

    def answer_calls() -> bool:
        """Until a line is no call: that is the answer to a question about a write."""
        for message in map(json.loads, sys.stdin):
            if isinstance(message, bool):
                return message
            try:
                send(result=getattr(dbt, message[0])(*message[1]))
            except Exception as error:
                send(error=str(error))
        return False

    def may_write(write: dict[str, Any]) -> bool:
        send(write=write)
        return answer_calls()

    dbt = Dbt(lambda level, text: send(log=[level, text]), may_write)
    answer_calls()


if __name__ == "__main__":
    serve()
