"""What tasks do once they run, on large tables and a large ledger."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from benchmarks.measures import Cost, Row, cost_of
from benchmarks.projects import EXAMPLES, PROGRAMS, Project, Warehouse
from metadag.execution import batches, testing, whole
from metadag.execution.run import Run, open_run
from metadag.planning import planner
from metadag.planning.request import Request, read_conf
from metadag.project.nodes import Node
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session, Settings, open_session

_SHOP_TODAY = date(2026, 12, 20)
_ORDERS_PER_DAY = 9230


def _run(session: Session, as_of: date) -> Run:
    now = int(time.time())
    return open_run(session, Request(str(as_of), now, now, read_conf({"as_of": as_of})), session.project.nodes)


def _build_due(run: Run, node: Node) -> None:
    for batch in batches.plan(run, node, 1024):
        batches.build(run, node, batch)


def shop(folder: Path, server: Postgres) -> Iterator[Row]:
    """The shop's mart_orders, with 10 million orders over three years."""
    warehouse, home = Warehouse.create(server), folder / "shop"
    shutil.copytree(EXAMPLES / "shop", home, ignore=shutil.ignore_patterns("target", "logs", "dbt_packages"))
    shutil.copytree(EXAMPLES / "metadag", home / "dbt_packages" / "metadag")
    env = {**os.environ, **server.environment(warehouse.name)}

    def load(until: date) -> None:
        arguments = f"{{until: {until}, orders_per_day: {_ORDERS_PER_DAY}, visits_per_day: 10}}"
        command = [PROGRAMS / "dbt", "run-operation", "load_shop", "--args", arguments, "--quiet"]
        subprocess.run(command, cwd=home, env=env, check=True)

    load(_SHOP_TODAY)
    warehouse.run("vacuum analyze")
    with open_session(Settings(home, home, env=env)) as session:
        project = session.project
        mart = project.nodes["model.shop.mart_orders"]
        tests = project.tests_of(mart)

        def run_of(as_of: date) -> Run:
            run = _run(session, as_of)
            others = frozenset(project.tests) - {test.id for test in tests}
            run.request = replace(run.request, ignored_tests=others)
            return run

        run = run_of(_SHOP_TODAY)
        for node in project.in_order(n.id for test in tests for id in test.parents for n in _above(run, id)):
            if node.is_built and node is not mart:
                whole.build(run, node)
        history = run.facts().due(mart).items[0]
        rebuilt = cost_of(lambda: run.site.dbt.build(mart, history, True), server)
        warehouse.run("vacuum analyze")
        assert session.query(f"select count(*) from {mart.table.sql}")[0][0] >= 10_000_000
        _build_due(run, mart)
        testing.run_tests(run, tests)

        load(_SHOP_TODAY + timedelta(1))
        run = run_of(_SHOP_TODAY + timedelta(1))
        daily = cost_of(lambda: _build_due(run, mart), server)
        windowed = cost_of(lambda: testing.run_tests(run, tests), server)
        now = dict.fromkeys(tests, run.request.now(mart.batching.calendar))
        unwindowed = cost_of(lambda: run.site.dbt.test(dict.fromkeys(tests), now), server)
    yield Row("A day's tests, 10 million rows", windowed, "on the whole table", unwindowed, 10, "wall")
    yield Row("A day of mart_orders, 10 million rows", daily, "rebuilding it", rebuilt, 50, "wall")


def _above(run: Run, id: str) -> list[Node]:
    return [*run.project.ancestors(run.project.nodes[id]), run.project.nodes[id]]


def ledger(folder: Path, server: Postgres) -> Iterator[Row]:
    """Reading the ledger and planning. Half of the added rows are the model's own older events."""
    project = Project.empty(folder / "project", server)
    project.model("m", "batched", "select * from {{ source('raw', 'events') }}")
    today = date(2023, 6, 1) + timedelta(500)
    with open_session(Settings(project.folder, project.folder)) as session:
        run, node = _run(session, today), session.project.nodes["model.bench.m"]
        for day in node.batching.calendar.units(run.facts().due(node)):
            detail = planner.built_detail(run.facts(), node, day)
            run.record(node, [("began", {"days": [day]}), ("built", {**detail, "rows": [(*day, 100)]})])

        def measure() -> Cost:
            def plan() -> None:
                for _ in range(50):
                    assert planner.plan(_run(session, today + timedelta(1)).facts(), node).batches

            project.warehouse.run("vacuum analyze")
            return Cost.typical(cost_of(plan, server) for _ in range(5))

        small = measure()
        project.warehouse.run(
            "insert into analytics.metadag_ledger select format_version, "
            "case when copy % 2 = 0 then relation else relation || copy end, seq - copy * 2000, "
            "event, run_id, recorded_at, detail from analytics.metadag_ledger, generate_series(1, 999) as copy"
        )
        yield Row("50 plans, a million ledger rows", measure(), "a thousand rows", small, 0.5, "wall")
