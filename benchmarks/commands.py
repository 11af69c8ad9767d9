"""`metadag run` beside dbt microbatch and SQLMesh on three batched models and a mart, and beside `dbt build`."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.measures import Cost, Row, cost_of_command
from benchmarks.projects import PROGRAMS, REUSED_PARSE, Project
from benchmarks.sizes import Sizes
from metadag.sandbox.postgres import Postgres

_CHAIN = {"a": None, "b": "a", "c": "b"}
_MART = "select date, sum(amount) as amount from {} group by date"
_START = date(2023, 5, 31)
"""The day that warms each tool's caches. The measured days begin with a month, as microbatch's batches do."""
Command = Callable[[date, date], list[str | Path]]
"""A tool's command that builds the days from one up to another, which is exclusive."""


def _reads(parent: str | None) -> str:
    return f"{{{{ ref('{parent}') }}}}" if parent else "{{ source('raw', 'events') }}"


def _metadag(project: Project, days: int) -> Command:
    for name, parent in _CHAIN.items():
        sql = f"select id, date, amount from {_reads(parent)}"
        project.model(name, "batched", sql, tested=False, days_max=days, start_date=str(_START))
    project.model("mart", "table", _MART.format(_reads("c")), tested=False)
    return lambda _, end: [PROGRAMS / "metadag", "run", "--as-of", str(end)]


def _microbatch(project: Project, days: int) -> Command:
    config = "materialized='incremental', incremental_strategy='microbatch', unique_key='id', event_time='date'"
    config += f", begin='{_START}', batch_size='{'day' if days == 1 else 'month'}'"
    for name, parent in _CHAIN.items():
        project.write(f"models/{name}.sql", f"{{{{ config({config}) }}}} select id, date, amount from {_reads(parent)}")
    project.model("mart", "table", _MART.format(_reads("c")), tested=False)
    return lambda start, end: [PROGRAMS / "dbt", "run", f"--event-time-start={start}", f"--event-time-end={end}"]


def _sqlmesh(program: Path, project: Project, days: int) -> Command:
    login = {"type": "postgres", "database": project.warehouse.name, **project.warehouse.login}
    defaults = {"dialect": "postgres", "start": str(_START)}
    config = {"gateways": {"bench": {"connection": login}}, "model_defaults": defaults}
    project.write("mesh/config.yaml", config | {"disable_anonymized_analytics": True})
    kind = f"INCREMENTAL_BY_TIME_RANGE (time_column date, batch_size {days})"
    for name, parent in _CHAIN.items():
        sql = f"select id, date, amount from {f'analytics.{parent}' if parent else 'raw.events'}"
        model = f"MODEL (name analytics.{name}, kind {kind});\n{sql} where date between @start_date and @end_date"
        project.write(f"mesh/models/{name}.sql", model)
    project.write("mesh/models/mart.sql", f"MODEL (name analytics.mart, kind FULL);\n{_MART.format('analytics.c')}")

    def command(start: date, end: date) -> list[str | Path]:
        if start == _START:
            return [program, "-p", "mesh", "plan", "--auto-apply", "--no-prompts", "--execution-time", str(end)]
        return [program, "-p", "mesh", "run", "--skip-janitor", f"--start={start}", f"--end={end - timedelta(1)}"]

    return command


def _install_sqlmesh(venv: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", venv]
    subprocess.run([PROGRAMS / "uv", *install, "sqlmesh==0.236.*", "psycopg2-binary"], check=True)
    return venv / "bin" / "sqlmesh"


def _build(project: Project, command: Command, start: date, end: date) -> Cost:
    """Runs the command, and checks that the models then hold the source's rows up to the end."""
    warehouse = project.warehouse
    cost, _ = cost_of_command(command(start, end), project.folder, warehouse.server)
    due = f"(select * from raw.events where date < '{end}') as due"
    for model, sql in {**dict.fromkeys(_CHAIN, f"select * from {due}"), "mart": _MART.format(due)}.items():
        expected = sorted(warehouse.run(sql))
        assert expected and project.rows(model) == expected, f"{project.folder.name} wrote other rows to {model}."
    return cost


def _selection(folder: Path, server: Postgres, sizes: Sizes) -> Row:
    """A new day of two batched models and their tests, in a large project. Each side has parsed before."""
    ours = Project.generate(folder / "selected", server, sizes.command_models)
    theirs = Project.generate(folder / "selected_plain", server, sizes.command_models, plain=True)
    costs: dict[bool, list[Cost]] = {False: [], True: []}
    for later in range(sizes.repeats + 1):
        day = _START + timedelta(1 + later)
        selection = ["--select", "m4 m5" if later else "+m5"]
        window = {"WINDOW_START": str(day), "WINDOW_END": str(day + timedelta(1))}
        # m4 reads m2 through the view m3, so each side builds and tests those first, unmeasured.
        for project in (ours, theirs):
            command: list[str | Path] = [PROGRAMS / "metadag", "run", f"--date={day}"]
            if project.plain:
                command = ["env", *(f"{name}={value}" for name, value in window.items()), PROGRAMS / "dbt", "build"]
            if later:
                cost_of_command([*command, "--select", "m2 m3"], project.folder, server)
            costs[project.plain].append(cost_of_command([*command, *selection], project.folder, server)[0])
        assert ours.rows("m5", f"date = '{day}'") and ours.rows("m5") == theirs.rows("m5")
    assert REUSED_PARSE in (theirs.folder / "logs" / "dbt.log").read_text().rpartition("Running with dbt")[2]
    measure = f"metadag run, a day of 2 models selected from {sizes.command_models}"
    return Row(measure, Cost.typical(costs[False][1:]), "dbt build", Cost.typical(costs[True][1:]))


def commands(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    sqlmesh = partial(_sqlmesh, _install_sqlmesh(folder / "sqlmesh"))
    tools = {"metadag": _metadag, "dbt microbatch": _microbatch, "SQLMesh": sqlmesh}
    first = _START + timedelta(1)
    last = first + timedelta(sizes.command_days)
    costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    for trial, days in enumerate([30] * sizes.repeats + [1]):
        windows = [("warming up", _START, first), (f"{sizes.command_days} days in {days}-day batches", first, last)]
        later = [last + timedelta(day) for day in range(sizes.repeats if days == 1 else 0)]
        windows += [("a daily run", day, day + timedelta(1)) for day in later]
        for tool, prepare in tools.items():
            project = Project.empty(folder / f"{tool}{trial}", server, plain=tool != "metadag")
            command = prepare(project, days)
            # Each day arrives just before it is built, since microbatch builds a month whole.
            project.warehouse.run("create table raw.later as table raw.events")
            for measure, start, end in windows:
                arrived = f"select * from raw.later where date < '{end}'"
                project.warehouse.run(f"truncate raw.events; insert into raw.events {arrived}")
                costs[measure, tool].append(_build(project, command, start, end))
            if prepare is _microbatch:
                log = (project.folder / "logs" / "dbt.log").read_text()
                assert log.count(REUSED_PARSE) == len(windows) - 1, "dbt did not reuse its parse."
    for measure in dict.fromkeys(measure for measure, _ in costs if measure != "warming up"):
        for peer in list(tools)[1:]:
            ours, theirs = (Cost.typical(costs[measure, tool]) for tool in ("metadag", peer))
            yield Row(f"metadag run, {measure}", ours, peer, theirs)
    yield _selection(folder, server, sizes)
