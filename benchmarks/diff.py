"""`metadag diff` of a week, beside building that week."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.measures import Cost, Row, cost_of
from benchmarks.projects import Project
from benchmarks.sizes import Sizes
from benchmarks.steps import new_run, plan_and_build
from metadag.execution import diffing
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Settings, open_session

_TODAY, _DAYS = date(2024, 1, 1), 1000


def diff(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    project, rows_a_day = Project.empty(folder / "project", server), sizes.table_rows // _DAYS
    run, spans = project.warehouse.run, {"long": _DAYS, "short": _DAYS // 10}
    run(
        f"truncate raw.events; insert into raw.events select id, date '{_TODAY}' - 1 - id / {rows_a_day}, id % 7 "
        f"from generate_series(0, {sizes.table_rows - 1}) as id; create index on raw.events (date); "
        "create schema analytics"
    )
    for name, days in spans.items():
        start = _TODAY - timedelta(days)
        project.model(name, "batched", "select * from {{ source('raw', 'events') }}", start_date=str(start))
        run(f"create table analytics.{name} as select * from raw.events where date >= '{start}'")
        run(f"create index on analytics.{name} (date)")
    week = {"as_of": _TODAY, "start_date": _TODAY - timedelta(7)}
    with open_session(Settings(project.folder, project.folder)) as session:
        long, short = (session.project.nodes[f"model.bench.{name}"] for name in spans)
        plan_and_build(session, short, server, **week)
        run("vacuum analyze")
        rounds = range(sizes.repeats + 1)
        building = Cost.typical([plan_and_build(session, long, server, **week)[1] for _ in rounds][1:])
        for share, condition in (("a hundredth", "id % 100 = 0"), ("all", "true")):
            run(f"update raw.events set amount = amount + 1 where date >= '{week['start_date']}' and {condition}")
            run("vacuum analyze")
            comparing = [partial(diffing.diff, session, new_run(session, **week), [node]) for node in (long, short)]
            assert len(comparing[0]()["days"]) == 7 or rows_a_day < 100
            ours, theirs = (Cost.typical([cost_of(work, server) for _ in rounds][1:]) for work in comparing)
            measure = f"Diff of 7 days, {sizes.table_rows:,} rows, {share} of them changed"
            yield Row(measure, ours, "building them", building)
            yield Row(measure, ours, "with a tenth of the history", theirs)
