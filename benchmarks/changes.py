"""What fingerprints cost, and what they and `rebuild: on_change` save."""

import re
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.measures import Cost, Row, cost_of
from benchmarks.projects import Project
from benchmarks.shop import copy_of_shop, load_shop
from benchmarks.sizes import Sizes
from benchmarks.steps import plan_and_build, whole_run
from metadag.periods import Calendar
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.runner import Runner
from metadag.warehouse.session import Settings, open_session

_COLUMNS = (
    "id, date '2023-06-01' + id % 30 as date, id % 977 as customer, cast(id % 1000 / 7.0 as numeric(10, 2)) as amount, "
    "timestamptz '2023-06-01' + id * interval '1 second' as made_at, md5(cast(id as text)) as token, "
    "'state ' || id % 5 as state, id / cast(3 as float) as share"
)
_TODAY, _CHANGED = date(2025, 1, 1), ("2024-02-10", "2024-06-15", "2024-10-20")


def fingerprints(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    """One batch that copies rows of eight columns, and so hides nothing behind its own SQL."""
    project, rows = Project.empty(folder / "project", server), sizes.table_rows // 10
    project.warehouse.run(
        f"drop table raw.events; create table raw.events as select {_COLUMNS} from generate_series(1, {rows}) as id"
    )
    for name in ("on", "off"):
        project.model(f"t_{name}", "batched", "select * from {{ source('raw', 'events') }}", False, fingerprint=name)
    costs: dict[str, list[Cost]] = {"on": [], "off": []}
    with open_session(Settings(project.folder, project.folder)) as session:
        for turn in range(2 * sizes.repeats):
            for name in sorted(costs, reverse=bool(turn % 2)):
                project.warehouse.run("vacuum analyze")
                project.warehouse.run("checkpoint")
                node = session.project.nodes[f"model.bench.t_{name}"]
                costs[name].append(plan_and_build(session, node, server, start_date="2023-06-01", days_max=30)[1])
    on, off = (Cost.typical(its[1:]) for its in costs.values())
    yield Row(f"Rebuilding a batch of {rows:,} rows", on, "without its fingerprints", off)


def restating(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    """A year of the shop's mart_orders is built again, and three of its days have changed."""
    (first, below), (first_off, below_off) = (_restated(folder / str(on), server, sizes, on) for on in (True, False))
    measure = "Restating a year of the shop, database only"
    yield Row(f"{measure}: mart_orders", first, "without fingerprints", first_off)
    yield Row(f"{measure}: all below it", below, "without fingerprints", below_off)


def _restated(home: Path, server: Postgres, sizes: Sizes, has_fingerprints: bool) -> tuple[Cost, Cost]:
    warehouse, env = copy_of_shop(home, server)
    for file in () if has_fingerprints else home.glob("models/**/*.yml"):
        file.write_text(re.sub(r"( *)(\{?)start_date:", _turned_off, file.read_text()))
    load_shop(home, env, _TODAY, orders=max(sizes.table_rows // 10_000, 5))
    with open_session(Settings(home, home, env=env)) as session:
        run = partial(whole_run, session, as_of=_TODAY)
        warehouse.run("vacuum analyze")
        run()
        items = session.project.nodes["source.shop.shop_raw.order_items"].table.sql
        warehouse.run(f"update {items} set unit_cost_cents = unit_cost_cents - 1 where ordered_at::date in {_CHANGED}")
        warehouse.run("vacuum analyze")
        first = cost_of(lambda: run(select="mart_orders", start_date="2024-01-01"), server, only_database=True)
        warehouse.run("vacuum analyze")
        mart, written = session.project.nodes["model.shop.mart_orders"], []
        others = [node.name for node in session.project.descendants(mart, lambda _: True)]
        below = cost_of(lambda: written.extend(run(select=others)), server, only_database=True)
    daily = [one.built for one in written if one.node == "model.shop.mart_revenue_daily"]
    # Each run builds the newest eight days, for that model's own lookback.
    assert sum(map(Calendar().count, daily)) == (len(_CHANGED) + 8 if has_fingerprints else 366), daily
    return first, below


def _turned_off(found: re.Match[str]) -> str:
    return f"{found[1]}{{fingerprint: false, start_date:" if found[2] else f"{found[1]}fingerprint: false\n{found[0]}"


def unchanged(folder: Path, server: Postgres, sizes: Sizes) -> Iterator[Row]:
    """A routine run with no new data."""
    costs, models = {}, sizes.imported_models // 10
    for rebuild in ("on_change", "always"):
        project = Project.generate(folder / rebuild, server, models)
        settings = {"models": {"bench": {"+meta": {"rebuild": rebuild}}}}
        project.write("dbt_project.yml", {"name": "bench", "profile": "bench", **settings})
        events = {"name": "events", "config": {"meta": {"incrementality": {"compare_days": 7}}}}
        project.write("models/sources.yml", {"sources": [{"name": "raw", "tables": [events]}]})
        with open_session(Settings(project.folder, project.folder)) as session:
            run = partial(whole_run, session, as_of="2023-07-01")
            run()
            with patch.object(Runner, "_invoke", autospec=True, side_effect=Runner._invoke) as dbt:
                costs[rebuild] = cost_of(run, server)
            assert dbt.called == (rebuild == "always")
    measure = f"A run with no new data, {models} models, on_change: no model built, no test run"
    yield Row(measure, costs["on_change"], "always", costs["always"])
