"""Generated dbt projects, and DAG files for them."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg2
import yaml

from metadag.sandbox.postgres import Postgres

EXAMPLES = Path(__file__).parents[1] / "dbt"
PROGRAMS = Path(sys.executable).parent
# Each ten models are a chain that ends in a fan: 4 views, 3 batched models and 3 tables.
_UNIT = ("view", "view", "batched", "view", "batched", "batched", "table", "view", "table", "table")
# dbt parses in full whenever vars change, and a file again when an environment variable that it read in parsing does.
_PLAIN_WINDOW = """
{% macro window() %}
    {% if execute %}
        date >= '{{ var('start', none) or env_var('WINDOW_START') }}'
        and date < '{{ var('end', none) or env_var('WINDOW_END') }}'
    {% endif %}
{% endmacro %}
"""
REUSED_PARSE = "Partial parsing enabled: 0 files deleted, 0 files added, 0 files changed."
"""What dbt logs when it takes all of its saved parse."""
_DAG_FILE = """
from airflow.sdk import DAG, task
from cosmos import DbtDag, LoadMode, ProfileConfig, ProjectConfig, RenderConfig, TestBehavior

folder = {folder!r}
config = dict(
    project_config=ProjectConfig(folder, manifest_path=folder + "/target/manifest.json", install_dbt_deps=False),
    profile_config=ProfileConfig("bench", "dev", profiles_yml_filepath=folder + "/profiles.yml"),
    render_config=RenderConfig(load_method=LoadMode.DBT_MANIFEST, emit_datasets=False),
)
"""


@dataclass(frozen=True)
class Warehouse:
    """A new database."""

    server: Postgres
    name: str

    @classmethod
    def create(cls, server: Postgres) -> "Warehouse":
        made = cls(server, f"bench_{uuid.uuid4().hex[:8]}")
        cls(server, "postgres").run(f"create database {made.name}")
        return made

    @property
    def login(self) -> dict[str, Any]:
        server = self.server
        return {"host": server.host, "port": server.port, "user": server.user, "password": server.password}

    @property
    def url(self) -> str:
        return "postgresql+psycopg2://{user}:{password}@{host}:{port}/".format(**self.login) + self.name

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        with closing(psycopg2.connect(**self.login, dbname=self.name)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else []


@dataclass(frozen=True)
class Project:
    """Its source `raw.events` has 100 rows for each of 96 days from 2023-05-31."""

    folder: Path
    warehouse: Warehouse
    plain: bool = False
    """It is a peer's project, with nothing of metadag in it."""

    @classmethod
    def empty(cls, folder: Path, server: Postgres, plain: bool = False) -> "Project":
        project = cls(folder, Warehouse.create(server), plain)
        output = {"type": "postgres", "schema": "analytics", "dbname": project.warehouse.name, "threads": 2}
        outputs = {"dev": output | project.warehouse.login}
        project.write("profiles.yml", {"bench": {"target": "dev", "outputs": outputs}})
        project.write("dbt_project.yml", {"name": "bench", "profile": "bench"})
        if plain:
            project.write("macros/window.sql", _PLAIN_WINDOW)
        else:
            project.write("packages.yml", {"packages": [{"local": "dbt_packages/metadag"}]})
            shutil.copytree(EXAMPLES / "metadag", folder / "dbt_packages" / "metadag")
            project.write("macros/replace_window.sql", (EXAMPLES / "scooters/macros/replace_window.sql").read_text())
        events = {"name": "events", "config": {"event_time": "date"}}
        project.write("models/sources.yml", {"sources": [{"name": "raw", "tables": [events]}]})
        project.warehouse.run(
            "create schema raw; create table raw.events as "
            "select id, date '2023-05-31' + id / 100 as date, id % 7 as amount from generate_series(0, 9599) as id"
        )
        return project

    @classmethod
    def generate(cls, folder: Path, server: Postgres, models: int, plain: bool = False) -> "Project":
        """Models m0, m1 and so on, each with two tests. m2 is the first batched one."""
        project = cls.empty(folder, server, plain)
        for index in range(models):
            parent = index - 1 if index % 10 < 7 else index // 10 * 10 + 6
            reads = f"ref('m{parent}')" if index % 10 else "source('raw', 'events')"
            project.model(f"m{index}", _UNIT[index % 10], f"select id, date, amount from {{{{ {reads} }}}}")
        project.dbt("parse")
        return project

    def write(self, path: str, content: str | dict[str, Any]) -> None:
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    def model(self, name: str, kind: str, sql: str, tested: bool = True, **incrementality: Any) -> None:
        config: dict[str, Any] = {"materialized": kind}
        if kind == "batched" and self.plain:
            sql += " where {{ window() }}"
            config = {"materialized": "incremental", "incremental_strategy": "delete+insert", "unique_key": "date"}
        elif kind == "batched":
            sql += " where {{ metadag.incremental_date_condition() }}"
            meta = {"incrementality": {"start_date": "2023-06-01", **incrementality}}
            config = {"materialized": "incremental", "incremental_strategy": "replace_window", "meta": meta}
        columns = [{"name": "id", "data_tests": ["not_null", "unique"]}] if tested else []
        self.write(f"models/{name}.sql", sql)
        self.write(f"models/{name}.yml", {"models": [{"name": name, "config": config, "columns": columns}]})

    def dbt(self, *arguments: str, **env: str) -> None:
        """Names the profile and the target as Cosmos does, or Cosmos could not use the parse that this leaves."""
        command = [PROGRAMS / "dbt", *arguments, "--quiet", "--profile", "bench", "--target", "dev"]
        subprocess.run(command, cwd=self.folder, env=os.environ | env, check=True)

    def rows(self, model: str, where: str = "true") -> list[tuple[Any, ...]]:
        return sorted(self.warehouse.run(f"select * from analytics.{model} where {where}"))

    def dag_file(self, body: str) -> str:
        """`config` holds what DbtDag and MetaDag both take."""
        return _DAG_FILE.format(folder=str(self.folder)) + body
