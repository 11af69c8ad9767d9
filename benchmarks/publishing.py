"""What `testing.before_publish` adds to a batch and its tests."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.measures import Cost, Row, cost_of
from benchmarks.projects import Project
from benchmarks.sizes import Sizes
from benchmarks.steps import new_run
from metadag.execution.execute import execute
from metadag.execution.run import open_run
from metadag.planning.steps import Action, Step
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session, Settings, open_session

_FIRST_DAY, _DAYS, _PAIRS = date(2020, 1, 1), 1000, 9
_ROW_BY_ROW: dict[str, list[Any]] = {
    "id": ["not_null"],
    "amount": ["not_null", {"accepted_values": {"arguments": {"values": list(range(7)), "quote": False}}}],
}
_WITH_UNIQUE = _ROW_BY_ROW | {"id": ["not_null", "unique"]}


def _rows(start: int, end: int, rows_a_day: int) -> str:
    ids = f"generate_series({start * rows_a_day}, {end * rows_a_day - 1}) as id"
    return f"select id, date '{_FIRST_DAY}' + id / {rows_a_day} as date, id % 7 as amount from {ids}"


def _model(project: Project, name: str, tests: dict[str, list[Any]], is_aside: bool, first_day: int = 0) -> None:
    incrementality = {"start_date": str(_FIRST_DAY + timedelta(first_day)), "days_max": _DAYS}
    meta = {"incrementality": incrementality, "testing": {"days_max": 1, "before_publish": is_aside}}
    config = {"materialized": "incremental", "incremental_strategy": "replace_window", "meta": meta}
    columns = [{"name": column, "data_tests": its} for column, its in tests.items()]
    project.write(f"models/{name}.yml", {"models": [{"name": name, "config": config, "columns": columns}]})
    sql = "select * from {{ source('raw', 'events') }} where {{ metadag.incremental_date_condition() }}"
    project.write(f"models/{name}.sql", sql)


def _batch_and_tests(session: Session, server: Postgres, name: str, **conf: Any) -> Cost:
    """Each step reads the ledger afresh, as its task would."""
    planning, id = new_run(session, **conf), f"model.bench.{name}"
    (batch,) = execute(planning, Step(Action.PLAN, id))

    def work() -> None:
        execute(open_run(session, planning.request, session.project.nodes), Step(Action.BATCH, id), batch)
        execute(open_run(session, planning.request, session.project.nodes), Step(Action.TEST, id))

    return cost_of(work, server)


def publishing(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    project, rows_a_day = Project.empty(folder / "project", server), sizes.table_rows // _DAYS
    models = {
        "rows_aside": (_ROW_BY_ROW, True, 0),
        "rows_after": (_ROW_BY_ROW, False, 0),
        "short_aside": (_ROW_BY_ROW, True, _DAYS - _DAYS // 10),
        "short_after": (_ROW_BY_ROW, False, _DAYS - _DAYS // 10),
        "keys_aside": (_WITH_UNIQUE, True, 0),
        "keys_after": (_WITH_UNIQUE, False, 0),
    }
    run = project.warehouse.run
    run(f"truncate raw.events; insert into raw.events {_rows(0, _DAYS + 10, rows_a_day)}")
    run("create index on raw.events (date); create schema analytics")
    for name, (tests, is_aside, first_day) in models.items():
        _model(project, name, tests, is_aside, first_day)
        run(f"create table analytics.{name} as {_rows(first_day, _DAYS, rows_a_day)}")
        run(f"create index on analytics.{name} (date); create index on analytics.{name} (id)")
    run("vacuum analyze")
    size, todays = f"{sizes.table_rows:,} rows", (_FIRST_DAY + timedelta(_DAYS + days) for days in count())
    with open_session(Settings(project.folder, project.folder)) as session:
        rounds = []
        # The first round adopts the tables and warms the caches.
        for turn, today in zip(range(_PAIRS + 1), todays, strict=False):
            names = [*models][turn:] + [*models][:turn]
            rounds.append({name: _batch_and_tests(session, server, name, as_of=today) for name in names})
        costs = {name: Cost.typical(one[name] for one in rounds[1:]) for name in models}
        measure = f"A day tested before publishing, {size}"
        yield Row(f"{measure}, row-by-row tests", costs["rows_aside"], "tested afterwards", costs["rows_after"])
        short = f"A day tested before publishing, {sizes.table_rows // 10:,} rows, row-by-row tests"
        yield Row(short, costs["short_aside"], "tested afterwards", costs["short_after"])
        yield Row(f"{measure}, also unique", costs["keys_aside"], "tested afterwards", costs["keys_after"])
        whole = {"start_date": _FIRST_DAY, "days_max": _DAYS, "as_of": today}
        for kind, which in (("rows", "row-by-row tests"), ("keys", "also unique")):
            aside, after = (_batch_and_tests(session, server, f"{kind}_{when}", **whole) for when in ("aside", "after"))
            yield Row(f"One batch of {size} tested before publishing, {which}", aside, "tested afterwards", after)
    for name in ("rows_aside", "keys_aside"):
        assert run(f"select count(*) from analytics.{name}") == [((today - _FIRST_DAY).days * rows_a_day,)]
