"""History is safe, over random graphs whose days arrive late, are purged, close, expire and pause."""

import os
import random
from collections import Counter

import pytest

from metadag.ledger.history import History
from metadag.periods import NO_DAYS, Spans
from metadag.planning import closing, expiry, readiness, shrinking
from metadag.project.graph import Project
from support.aging import BUILT_WHILE_PAUSED, HALF_LOADED, PURGED_AFTER, AgingWorld, random_project
from support.world import DAY, START, day_name, read_by, within

SEEDS = range(int(os.environ.get("METADAG_HISTORIES", "100")))
ROWS_LOST = "A day has lost rows that cannot be built again"
CLOSED_WRITTEN = "A closed day was written"
DELETED_EARLY = "A day was deleted before its reader was built"
NOT_HEALED = "A run fails, or a day is wrong, after the faults have stopped"


def models(world):
    return [node for node in world.project.nodes.values() if node.incrementality]


def is_declared(world):
    return bool(world.project.nodes["watched"].keep_days)


def closed_until(world, node):
    meta = node.batching
    ends = [world.today - days * DAY for days in (meta.close_after_days, meta.keep_days) if days]
    ends += [START + 2 * DAY] if meta.closed_before else []
    ends += [world.today - PURGED_AFTER * DAY] if is_declared(world) and world.project.sources(node) else []
    return max(ends, default=START)


def checked_run(world, conf=None, **kind):
    """Nothing ever takes rows from this source but its purge, so no day may lose any, except by expiring."""
    built = {
        node.id: world.read([node.id])[node.id].days.where(lambda day: day.status == "built") for node in models(world)
    }
    before = {id: within(world.tables.get(id, ()), days) for id, days in built.items()}
    failures = world.run(conf, **kind)
    for node in models(world):
        after = {row.start: row for row in world.tables.get(node.id, ())}
        kept_from = world.today - (node.keep_days or 10_000) * DAY
        for old in before[node.id]:
            new, place = after.get(old.start), f"{node.id} {day_name(old.start)}"
            if not new and old.start < kept_from:
                readers = [its for its in world.project.batched_readers(node) if not its.keep_days]
                lacking = [its for its in readers if not within(world.tables.get(its.id, ()), [old[:2]])]
                assert not [its for its in lacking if may_be_built(world, its, old)], f"{DELETED_EARLY}: {place}"
                continue
            assert new and (world.size(new) >= world.size(old) or not is_declared(world)), f"{ROWS_LOST}: {place}"
            assert new == old or old.start >= closed_until(world, node), f"{CLOSED_WRITTEN}: {place}"
    return failures


def may_be_built(world, reader, row):
    """Not if another day that it reads is gone."""
    (parent,) = world.project.origins(reader)
    gone = world.histories[parent.id].unavailable
    return not gone & Spans([read_by(reader.batching, row.start, row.end)])


def some_run(world, rng):
    # Without keep_days, a run that asks for a purged day gets what it asks for.
    first = rng.randrange(START if is_declared(world) else max(START, world.today - 8 * DAY), world.today, DAY)
    selected = rng.choice([None, None, None, rng.sample(sorted(world.project.nodes), 2)])
    if selected and not world.project.nodes["watched"].ready_when:
        # A table that is left out is an old copy, of which nothing but ready_when would warn.
        selected += [node.id for node in world.project.nodes.values() if not node.incrementality]
    match rng.choice(["routine"] * 5 + ["dates", "backfill", "catchup", "cleared", "refresh"]):
        case "dates":
            return checked_run(world, {"start_date": day_name(first), "days_max": 3}, selected=selected)
        case "backfill":
            return checked_run(world, interval=(first, first + DAY), backfill=True, historical=True)
        case "catchup":
            return checked_run(world, {"as_of": day_name(first + DAY)}, historical=True)
        case "cleared":
            return checked_run(world, interval=(first, first + DAY), clears=1, name=f"run{rng.randint(0, world.runs)}")
        case "refresh" if is_declared(world) and any(has_closed_rows(world, node) for node in models(world)):
            return checked_run(world, {"full_refresh": True})
    return checked_run(world, selected=selected)


def has_closed_rows(world, node):
    built = world.read([node.id])[node.id].days.where(lambda day: day.status == "built")
    return not world.project.pause_of(node) and built & Spans.between(START, closed_until(world, node))


def live(seed):
    rng = random.Random(seed)
    world = AgingWorld(random_project(rng), rng)
    world.crash_rate, world.spoil_rate = rng.choice([0, 0, 0.02]), rng.choice([0, 0.1])
    names = sorted(world.project.nodes.keys() - {"watched"})
    for _ in range(rng.randint(8, 14)):
        world.deliver("watched") if rng.random() < 0.7 else None
        if not world.withheld["watched"] and rng.random() < 0.3:
            world.half_load_today()
        world.advance(rng.choice([1, 1, 2, 5]))
        for _ in range(rng.choice([0, 1, 2])):
            world.add_late_row(rng.randrange(START, world.today, DAY) + 3600)
        if rng.random() < 0.3:
            world.pause(rng.sample(names, rng.choice([0, 1])))
        some_run(world, rng)
        if rng.random() < 0.3:
            world.decide(world.project.nodes[rng.choice(names)], revoke=rng.random() < 0.3)
    return world


def assert_heals(world):
    world.crash_rate = world.spoil_rate = 0
    world.pause(())
    world.deliver("watched")
    for _ in range(40):
        tables = dict(world.tables)
        failures = checked_run(world, {"expire": True})
        accepted = [world.decide(node) for node in world.project.nodes.values()]
        if tables == world.tables and not any(accepted) and not planned(world):
            break
    assert checked_run(world, {"expire": True}) == [] == failures, NOT_HEALED
    state = world.open_run().state(*world.project.nodes.values())
    for node in models(world):
        left = closing.closed(state, node) | shrinking.days_of(shrinking.recorded(state, node))
        purged = START if not world.project.sources(node) else world.today - (PURGED_AFTER - 2) * DAY
        days = (state.due(node) & Spans.between(purged, world.today)) - left
        if not node.batching.ordered:
            expected = dict(world.tables)
            world._compute(node, days, expected)
            found = {row._replace(bad=False) for row in within(world.tables.get(node.id, ()), days)}
            assert found == within(expected[node.id], days), f"{NOT_HEALED}: {node.id}"
        assert not (state.missing(node) & days), f"{NOT_HEALED}: {node.id} has holes"
        too_old = Spans.between(START, world.today - (node.keep_days or 10_000) * DAY)
        # An ordered model keeps the day that it goes on from.
        kept = within(world.tables.get(node.id, ()), too_old)
        assert len(kept) <= node.batching.ordered, f"{NOT_HEALED}: {node.id} keeps too much"


def planned(world):
    state = world.open_run().state(*world.project.nodes.values())
    unbuilt = ((state.missing(node) | state.stale(node)) & state.due(node) for node in models(world))
    return any(days - closing.closed(state, node) for node, days in zip(models(world), unbuilt, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_day_loses_rows_and_no_closed_day_is_written(seed):
    assert_heals(live(seed))


def test_the_histories_have_days_of_every_kind(monkeypatch):
    seen, apply = Counter(), History.apply

    def count(history, event, stamp):
        seen[event.kind] += bool(getattr(event, "unready", True))
        apply(history, event, stamp)

    monkeypatch.setattr(History, "apply", count)
    for seed in range(30):
        live(seed)
    assert all(seen[kind] >= 5 for kind in ("shrunk", "expired", "unavailable", "checked")), seen


@pytest.mark.parametrize(
    ("owner", "name", "bug", "complaint"),
    [
        (shrinking, "shrunk_days", lambda *_: [], ROWS_LOST),
        (closing, "reading_lost_days", lambda *_: (), ROWS_LOST),
        (closing, "_by_own_keys", lambda *_: {}, CLOSED_WRITTEN),
        (expiry, "_needed_by", lambda *_: NO_DAYS, DELETED_EARLY),
        (readiness, "unready", lambda *_: NO_DAYS, HALF_LOADED),
        (Project, "pause_of", lambda *_: None, BUILT_WHILE_PAUSED),
    ],
)
def test_a_planted_bug_is_caught_by_the_check_that_it_breaks(monkeypatch, owner, name, bug, complaint):
    monkeypatch.setattr(owner, name, bug)
    for seed in SEEDS:
        try:
            live(seed)
        except AssertionError as error:
            if str(error).startswith(complaint):
                return
    pytest.fail(f"No seed gave {complaint!r}.")
