"""A day's build and tests of a large table, beside those of the whole table."""

import math
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.measures import Row, cost_of
from benchmarks.projects import EXAMPLES, PROGRAMS, Warehouse
from benchmarks.sizes import Sizes
from benchmarks.steps import new_run
from metadag.execution import batches, plans, testing, unbatched
from metadag.execution.run import Run
from metadag.project.nodes import Node
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.runner import Runner
from metadag.warehouse.session import Settings, open_session

_SHOP_TODAY = date(2026, 12, 20)
_DAYS_OF_ORDERS = 1083
_PAGE_COSTS = (1.1, 4)
"""The usual setting for an SSD, and then Postgres's default, which all else is measured with."""


def _build_due(run: Run, node: Node) -> None:
    for batch in plans.plan(run, node):
        batches.build(run, node, batch)


def copy_of_shop(home: Path, server: Postgres) -> tuple[Warehouse, dict[str, str]]:
    """Copies the project, and returns its empty database with the environment that names that."""
    warehouse = Warehouse.create(server)
    shutil.copytree(EXAMPLES / "shop", home, ignore=shutil.ignore_patterns("target", "logs", "dbt_packages"))
    shutil.copytree(EXAMPLES / "metadag", home / "dbt_packages" / "metadag")
    return warehouse, {**os.environ, **server.environment(warehouse.name)}


def load_shop(home: Path, env: dict[str, str], until: date, orders: int, visits: int = 10) -> None:
    arguments = f"{{until: {until}, orders_per_day: {orders}, visits_per_day: {visits}}}"
    command = [PROGRAMS / "dbt", "run-operation", "load_shop", "--args", arguments, "--quiet"]
    subprocess.run(command, cwd=home, env=env, check=True)


def shop(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    """The shop's mart_orders, with three years of orders."""
    warehouse, env = copy_of_shop(home := folder / "shop", server)
    load = partial(load_shop, home, env, orders=math.ceil(sizes.table_rows / _DAYS_OF_ORDERS))
    load(_SHOP_TODAY)
    warehouse.run("vacuum analyze")
    with open_session(Settings(home, home, env=env)) as session:
        project = session.project
        mart = project.nodes["model.shop.mart_orders"]
        tests = project.tests_of(mart)

        def run_of(as_of: date) -> Run:
            run = new_run(session, as_of=as_of)
            others = frozenset(project.tests) - {test.id for test in tests}
            run.request = replace(run.request, ignored_tests=others)
            return run

        run = run_of(_SHOP_TODAY)
        for node in project.in_order(n.id for test in tests for id in test.parents for n in _above(run, id)):
            if node.is_built and node is not mart:
                unbatched.build(run, node)
        history = run.state(mart).due(mart).items[0]
        rebuilt = cost_of(lambda: run.backend.dbt.build_batch(mart, history, True, lambda _: None, False), server)
        warehouse.run("vacuum analyze")
        assert session.query(f"select count(*) from {mart.table.sql}")[0][0] >= sizes.table_rows
        _build_due(run, mart)
        testing.run_tests(run, tests)

        load(_SHOP_TODAY + timedelta(1))
        run = run_of(_SHOP_TODAY + timedelta(1))
        daily = cost_of(lambda: _build_due(run, mart), server)
        with patch.object(Runner, "test", autospec=True, side_effect=Runner.test) as asked:
            testing.run_tests(run, tests)
        ((arguments, keywords),) = asked.call_args_list
        windowed = {}
        for page_cost in _PAGE_COSTS:
            warehouse.run(f"alter system set random_page_cost = {page_cost}")
            warehouse.run("select pg_reload_conf()")
            costs = []
            for _ in range(2 * sizes.repeats):
                # Each sample of the statistics may give another plan.
                warehouse.run("analyze")
                costs.append(cost_of(lambda: Runner.test(*arguments, **keywords), server))
            windowed[page_cost] = max(costs, key=lambda cost: cost.wall)
        now = dict.fromkeys(tests, run.request.now(mart.batching.calendar))
        unwindowed = cost_of(lambda: run.backend.dbt.test(dict.fromkeys(tests), now), server)
    for page_cost, cost in windowed.items():
        measure = f"A day's tests, {sizes.table_rows:,} rows, random_page_cost {page_cost}, the slowest"
        yield Row(measure, cost, "on the whole table", unwindowed)
    yield Row(f"A day of mart_orders, {sizes.table_rows:,} rows", daily, "rebuilding it", rebuilt)


def _above(run: Run, id: str) -> list[Node]:
    return [*run.project.ancestors(run.project.nodes[id]), run.project.nodes[id]]
