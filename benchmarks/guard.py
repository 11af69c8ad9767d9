"""What it costs a batch of a keyed model to find the days that it changes outside its window."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

from benchmarks.measures import Cost, Row
from benchmarks.projects import Project
from benchmarks.sizes import Sizes
from benchmarks.steps import plan_and_build
from metadag.periods import NO_DAYS
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session, Settings, open_session

_CHECK = "metadag.warehouse.changes.Changes.outside"
_FIRST_DAY, _DAYS = date(2020, 1, 1), 1000
_TODAY = _FIRST_DAY + timedelta(_DAYS)
_REBUILT_DAY = _TODAY - timedelta(10)
_PAIRS = 5


def _project(folder: Path, server: Postgres, rows_a_day: int) -> Project:
    """The source holds only the days that get built, and has an index, so that little hides the check's cost."""
    project = Project.empty(folder, server)
    meta = {"incrementality": {"start_date": str(_FIRST_DAY)}}
    config = {"materialized": "incremental", "incremental_strategy": "merge", "unique_key": "id", "meta": meta}
    project.write("models/keyed.yml", {"models": [{"name": "keyed", "config": config}]})
    sql = "select * from {{ source('raw', 'events') }} where {{ metadag.incremental_date_condition() }}"
    project.write("models/keyed.sql", sql)

    def rows(start: int, end: int) -> str:
        ids = f"generate_series({start * rows_a_day}, {end * rows_a_day - 1}) as id"
        return f"select id, date '{_FIRST_DAY}' + id / {rows_a_day} as date, id % 7 as amount from {ids}"

    project.warehouse.run(
        f"truncate raw.events; insert into raw.events {rows(_DAYS - 10, _DAYS + 30)}; "
        "create index on raw.events (date); "
        f"create schema analytics; create table analytics.keyed as {rows(0, _DAYS)}"
    )
    return project


def _batch(session: Session, server: Postgres, checked: bool, conf: dict[str, date]) -> Cost:
    check = resolve_name(_CHECK) if checked else lambda *_, **__: NO_DAYS
    with mock.patch(_CHECK, autospec=True, side_effect=check) as called:
        _, cost = plan_and_build(session, session.project.nodes["model.bench.keyed"], server, **conf)
    assert called.called, f"The batch did not call {_CHECK}."
    return cost


def guard(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    rows_a_day = sizes.table_rows // _DAYS
    project = _project(folder / "project", server, rows_a_day)
    todays = (_TODAY + timedelta(days) for days in count())
    confs = {"a new day": lambda: {"as_of": next(todays)}, "a rebuilt day": lambda: {"date": _REBUILT_DAY}}
    with open_session(Settings(project.folder, project.folder)) as session:
        # This one adopts the table and warms the caches.
        _batch(session, server, True, confs["a new day"]())
        for indexes, columns in (("no index", ()), ("indexed", ("id", "date"))):
            for column in columns:
                project.warehouse.run(f"create index on analytics.keyed ({column})")
            project.warehouse.run("vacuum analyze")
            for day, conf in confs.items():
                pairs = [[_batch(session, server, checked, conf()) for checked in (True, False)] for _ in range(_PAIRS)]
                checked, unchecked = map(Cost.typical, zip(*pairs, strict=True))
                measure = f"Merging {day}, {sizes.table_rows:,} rows, {indexes}"
                yield Row(measure, checked, "without the check of other days", unchecked)
    built = (next(todays) - _FIRST_DAY).days - 1
    assert project.warehouse.run("select count(*) from analytics.keyed") == [(built * rows_a_day,)]
