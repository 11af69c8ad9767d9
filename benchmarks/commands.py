"""`metadag run` beside dbt microbatch and SQLMesh: 91 days of three batched models and a mart, with no tests."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measures import Row, cost_of
from benchmarks.projects import PROGRAMS, Project
from metadag.sandbox.postgres import Postgres

_CHAIN = {"a": None, "b": "a", "c": "b"}
_MART = "select date, sum(amount) as amount from {} group by date"
Commands = list[list[str | Path]]
"""Those of the first 91 days, and of the day after."""


def _reads(parent: str | None) -> str:
    return f"{{{{ ref('{parent}') }}}}" if parent else "{{ source('raw', 'events') }}"


def _metadag(project: Project, days: int) -> Commands:
    for name, parent in _CHAIN.items():
        sql = f"select id, date, amount from {_reads(parent)}"
        project.model(name, "batched", sql, tested=False, days_max=days)
    project.model("mart", "table", _MART.format(_reads("c")), tested=False)
    subprocess.run([PROGRAMS / "metadag", "check"], cwd=project.folder, check=True, capture_output=True)
    return [[PROGRAMS / "metadag", "run", "--as-of", day] for day in ("2023-08-31", "2023-09-01")]


def _microbatch(project: Project, days: int) -> Commands:
    config = "materialized='incremental', incremental_strategy='microbatch', unique_key='id', event_time='date'"
    config += f", begin='2023-06-01', batch_size='{'day' if days == 1 else 'month'}'"
    for name, parent in _CHAIN.items():
        project.write(f"models/{name}.sql", f"{{{{ config({config}) }}}} select id, date, amount from {_reads(parent)}")
    project.model("mart", "table", _MART.format(_reads("c")), tested=False)
    project.dbt("parse")
    ranges = (("2023-06-01", "2023-08-31"), ("2023-08-31", "2023-09-01"))
    return [[PROGRAMS / "dbt", "run", "--event-time-start", start, "--event-time-end", end] for start, end in ranges]


def _sqlmesh(program: Path, project: Project, days: int) -> Commands:
    login = {"type": "postgres", "database": project.warehouse.name, **project.warehouse.login}
    defaults = {"dialect": "postgres", "start": "2023-06-01"}
    config = {"gateways": {"bench": {"connection": login}}, "model_defaults": defaults}
    project.write("mesh/config.yaml", config | {"disable_anonymized_analytics": True})
    kind = f"INCREMENTAL_BY_TIME_RANGE (time_column date, batch_size {days})"
    for name, parent in _CHAIN.items():
        sql = f"select id, date, amount from {f'analytics.{parent}' if parent else 'raw.events'}"
        model = f"MODEL (name analytics.{name}, kind {kind});\n{sql} where date between @start_date and @end_date"
        project.write(f"mesh/models/{name}.sql", model)
    project.write("mesh/models/mart.sql", f"MODEL (name analytics.mart, kind FULL);\n{_MART.format('analytics.c')}")
    command: list[str | Path] = [program, "-p", "mesh"]
    return [
        [*command, "plan", "--auto-apply", "--no-prompts", "--execution-time", "2023-08-31"],
        [*command, "run", "--start", "2023-08-31", "--end", "2023-08-31"],
    ]


def commands(folder: Path, server: Postgres) -> Iterator[Row]:
    venv = folder / "sqlmesh"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", venv, "sqlmesh", "psycopg2-binary"]
    subprocess.run([PROGRAMS / "uv", *install], check=True)
    tools = {"metadag": _metadag, "dbt microbatch": _microbatch, "SQLMesh": partial(_sqlmesh, venv / "bin" / "sqlmesh")}
    costs = {}
    for days in (30, 1):
        for tool, prepare in tools.items():
            project = Project.empty(folder / f"{tool}{days}", server)
            measures = [f"91 days in {days}-day batches", *(["a daily run"] if days == 1 else [])]
            for built, (measure, command) in enumerate(zip(measures, prepare(project, days), strict=False), start=91):
                work = partial(subprocess.run, command, cwd=project.folder, check=True, capture_output=True)
                costs[measure, tool] = cost_of(work, server)
                assert project.warehouse.run("select count(*) from analytics.mart") == [(built,)], (tool, measure)
                project.warehouse.run("insert into raw.events values (-1, '2023-08-31', 1)")
    for measure, tool in costs:
        if tool != "metadag":
            yield Row(f"metadag run, {measure}", costs[measure, "metadag"], tool, costs[measure, tool], 1 / 3, "wall")
