"""Sizes that would take a warehouse too long, through the real planner and steps."""

import random
from collections import Counter

from metadag.periods import Calendar, Spans
from metadag.project.graph import Project
from metadag.project.nodes import Role
from support.world import DAY, START, World, batched, day_name, node


def world_after(days, *models):
    world = World(Project("p", [node("plain", Role.SOURCE), *models]), random.Random(1), days=0)
    world.sources["plain"] = dict.fromkeys(range(START, START + days * DAY, DAY), 0)
    world.clock = START + days * DAY
    return world


def builds_of_each_day(world, model):
    return Counter(start for name, days in world.builds if name == model for start, _ in Calendar().units(days))


def test_more_batches_than_airflow_can_map_are_all_built():
    world = world_after(1100, batched("a", ["plain"], days_max=1))
    assert world.run(most_tasks=1024) == []
    assert len(world.builds) == len(world.tables["a"]) == 1100


def test_a_catchup_of_a_year_with_sixteen_active_runs_builds_each_day_once():
    world = world_after(365, batched("a", ["plain"]), batched("b", ["a"]))
    queued = [world.tasks({"as_of": day_name(START + day * DAY)}, historical=day < 365) for day in range(1, 366)]
    while queued:
        run = world.rng.choice(queued[:16])
        try:
            next(run)
        except StopIteration as ended:
            assert ended.value == []
            queued.remove(run)
    once = dict.fromkeys(range(START, world.clock, DAY), 1)
    assert builds_of_each_day(world, "a") == builds_of_each_day(world, "b") == once


def test_a_restated_month_rebuilds_six_more_days_of_a_weekly_sum_and_all_later_days_of_a_running_total():
    readers = batched("rolling", ["a"], reads_days_before=6), batched("total", ["a"], ordered=True)
    world = world_after(160, batched("a", ["plain"]), *readers)
    world.run()
    world.builds.clear()
    for at in world.sources["plain"]:
        if day_name(at).startswith("2024-07"):
            world.restate("plain", at)
    assert world.run({"start_date": "2024-07-01", "end_date": "2024-07-31"}) == []
    rebuilt = {
        model: Calendar().describe(Spans.union(days for name, days in world.builds if name == model))
        for model in ("rolling", "total")
    }
    assert rebuilt == {"rolling": "2024-07-01..2024-08-06", "total": "2024-07-01..2024-08-30"}
