"""What grows with the ledger: `plan`, `status` and a model's tasks on a long history, beside a short one."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psycopg2
from psycopg2.extras import execute_values

from benchmarks.measures import Cost, Row, cost_of_command
from benchmarks.projects import PROGRAMS, Project
from benchmarks.sizes import Sizes
from benchmarks.steps import plan_and_build
from metadag.ledger.checkpoints import Checkpoint, checkpoint, events_between_checkpoints, pack, unpack
from metadag.ledger.events import Began, BuiltBatch, Event, Stamp, write_event
from metadag.ledger.history import History
from metadag.periods import NO_DAYS, Spans
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session, Settings, open_session

_FIRST_DAY = date(2015, 1, 1)
_START = int(datetime(2015, 1, 1, tzinfo=UTC).timestamp())
_SECONDS = {"hour": 3600, "day": 86400}
_CHAIN = 5
"""Each model reads the one before it, but every fifth reads the source."""


@dataclass(frozen=True)
class Past:
    """Each unit of each model was built by a run of its own, and holds one row."""

    models: int
    grain: str
    days: int

    @property
    def units(self) -> int:
        return self.days * _SECONDS["day"] // _SECONDS[self.grain]

    def today(self, later: int = 0) -> date:
        return _FIRST_DAY + timedelta(self.days + later)


def _events(past: Past, has_upstream: bool) -> Iterator[tuple[int, Event, Stamp]]:
    """One model's events and their numbers, with <upstream> and <code> to fill in.

    The checkpoint is halfway to the next one. Older checkpoints are left out, since nothing reads them.
    """
    history, step = History(), _SECONDS[past.grain]
    for unit in range(1, past.units + 1):
        start, end = _START + (unit - 1) * step, _START + unit * step
        days, stamp = Spans.between(start, end), Stamp(f"bench/scheduled__{datetime.fromtimestamp(end, UTC)}", end)
        # The upstream's events have the same numbers.
        saw = {"<upstream>": history.head + 2} if has_upstream else {}
        flags = {"partial": NO_DAYS, "provisional": NO_DAYS}
        for event in (Began(days=days), BuiltBatch(days=days, rows=[(start, end, 1)], saw=saw, code="<code>", **flags)):
            history.apply(event, stamp)
            yield history.head, event, stamp
        if unit == past.units - events_between_checkpoints(past.units) // 4:
            history.head += 1
            yield history.head, checkpoint(history), stamp


def _project(folder: Path, server: Postgres, past: Past) -> Project:
    project = Project.empty(folder, server)
    for index in range(past.models):
        reads = f"ref('m{index - 1}')" if index % _CHAIN else "source('raw', 'events')"
        sql = f"select * from {{{{ {reads} }}}}"
        project.model(f"m{index}", "batched", sql, tested=False, start_date=str(_FIRST_DAY), grain=past.grain)
    times = f"generate_series(timestamp '{_FIRST_DAY}', '{past.today(10)}', '1 {past.grain}') as at"
    column = f"cast(at as {'date' if past.grain == 'day' else 'timestamp'})"
    project.warehouse.run(f"drop table raw.events; create table raw.events as select {column} as date from {times}")
    return project


def _write(project: Project, session: Session, past: Past) -> None:
    """Replaces the models' tables and the ledger's rows with those of this past."""
    nodes = [session.project.nodes[f"model.bench.m{index}"] for index in range(past.models)]
    warehouse = project.warehouse
    with closing(psycopg2.connect(**warehouse.login, dbname=warehouse.name)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        for node in nodes:
            rows = f"select * from raw.events where date < '{past.today()}'"
            cursor.execute(f"drop table if exists {node.key}; create table {node.key} as {rows}")
        cursor.execute("truncate analytics.metadag_ledger")
        cursor.execute(
            "create temp table events (reads bool, seq bigint, event text, run text, at bigint, detail text)"
        )
        checkpoints, events = {}, []
        for reads in {False, past.models > 1}:
            for seq, event, stamp in _events(past, reads):
                if isinstance(event, Checkpoint):
                    checkpoints[reads] = seq, event, stamp
                else:
                    events.append((reads, seq, event.kind, *stamp, write_event(event)))
        execute_values(cursor, "insert into events values %s", events, page_size=1000)
        for index, node in enumerate(nodes):
            reads, upstream = bool(index % _CHAIN), nodes[index - 1].key
            cursor.execute(
                "insert into analytics.metadag_ledger (format_version, relation, seq, event, run_id, recorded_at, "
                "detail) select 1, %s, seq, event, run, to_timestamp(at) at time zone 'UTC', "
                "replace(replace(detail, '<upstream>', %s), '<code>', %s) from events where reads = %s",
                (node.key, upstream, node.code, reads),
            )
            seq, event, stamp = checkpoints[reads]
            days = unpack(event.days).replace("<upstream>", upstream).replace("<code>", node.code)
            # In one cell however long it is, where the ledger would store parts of it.
            cursor.execute(
                "insert into analytics.metadag_ledger values (1, %s, %s, %s, %s, localtimestamp, %s)",
                (node.key, seq, event.kind, stamp.run, write_event(event.but(days=pack(days)))),
            )
        cursor.execute("vacuum analyze analytics.metadag_ledger")


def _commands(project: Project, past: Past) -> dict[str, Cost]:
    """Also checks that both commands read the ledger as it was meant: all is built but the new day."""
    costs, reports = {}, {}
    for name in ("plan", "status"):
        command: list[str | Path] = [PROGRAMS / "metadag", name, "--json", f"--as-of={past.today(1)}"]
        costs[f"metadag {name}"], printed = cost_of_command(command, project.folder, project.warehouse.server)
        reports[name] = json.loads(printed)["models"]
    planned = [[(batch["first"][:10], batch["reason"]) for batch in model["batches"]] for model in reports["plan"]]
    assert planned == [[(str(past.today()), "missing")]] * past.models, planned[:_CHAIN]
    states = [[days["state"] for days in model["ranges"]] for model in reports["status"]]
    assert states == [["passed", "missing"]] * past.models, states[:_CHAIN]
    return costs


def _costs(project: Project, session: Session, past: Past, repeats: int) -> dict[str, Cost]:
    _write(project, session, past)
    costs = _commands(project, past)
    # The last of these is measured: where there are several models, one that has an upstream.
    chain = [session.project.nodes[f"model.bench.m{index}"] for index in range(min(past.models, 2))]
    server, samples = project.warehouse.server, []
    for later in range(1, repeats + 2):
        samples.append([plan_and_build(session, node, server, as_of=past.today(later)) for node in chain][-1])
    assert project.rows(chain[-1].name, f"date >= '{past.today(repeats)}'")
    plan, build = map(Cost.typical, zip(*samples[1:], strict=True))
    return costs | {"Planning one model": plan, "A day's batch": build}


def ledger(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    for past in (Past(1, "hour", sizes.ledger_days), Past(sizes.ledger_models, "day", sizes.ledger_days)):
        project, brief = _project(folder / past.grain, server, past), replace(past, days=past.days // 10)
        with open_session(Settings(project.folder, project.folder)) as session:
            # This creates the ledger table.
            plan_and_build(session, session.project.nodes["model.bench.m0"], server, date=_FIRST_DAY)
            short, long = (_costs(project, session, each, sizes.repeats) for each in (brief, past))
        size = f"{past.models:,} model{'s' * (past.models > 1)} of {past.units:,} {past.grain}s"
        for measure in long:
            yield Row(f"{measure}, {size}", long[measure], f"of {brief.units:,} {past.grain}s", short[measure])
