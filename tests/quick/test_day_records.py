"""The columns that hold a relation's days, against a dict with one entry for each instant."""

import random
from array import array
from copy import deepcopy

import pytest

from metadag.ledger.checkpoints import checkpoint, read_checkpoint
from metadag.ledger.days import Day, DayRecords
from metadag.ledger.events import write_event
from metadag.ledger.history import History


def members(spans):
    return {point for start, end in spans for point in range(start, end)}


def points(records):
    return {point: day for start, end, day in records for point in range(start, end)}


def some_change(rng):
    fields = {
        "status": rng.choice(["built", "writing", "lost"]),
        "write": rng.randrange(9),
        "seq": rng.randrange(9),
        "rows": rng.randrange(3),
        "run": rng.choice("ab"),
        "saw": {key: rng.randrange(9) for key in rng.sample("xyz", rng.randrange(3))},
        "partial": rng.random() < 0.5,
    }
    chosen = dict(rng.sample(sorted(fields.items()), rng.randint(1, 4)))
    return lambda day: day._replace(**chosen)


@pytest.fixture(scope="module")
def cases():
    rng, found = random.Random(2), []
    for _ in range(300):
        records, expected = DayRecords(), {}
        for _ in range(rng.randrange(8)):
            (start, end), change = sorted(rng.sample(range(30), 2)), some_change(rng)
            # Between changes, so that what it remembers is put to the test.
            records.where(lambda condition: condition.partial)
            records.update(start, end, change)
            expected |= {point: change(expected.get(point, Day())) for point in range(start, end)}
        found.append((records, expected))
    return found


def test_an_update_changes_exactly_its_span(cases):
    for records, expected in cases:
        assert list(points(records).items()) == sorted(expected.items())


def test_a_search_of_the_columns_finds_what_a_look_at_each_day_does(cases):
    for records, expected in cases:

        def where(holds, expected=expected):
            return {point for point, day in expected.items() if holds(day)}

        assert members(records.where(lambda it: it.status == "lost")) == where(lambda day: day.status == "lost")
        assert members(records.where(lambda it: it.has_rows and "x" in it.follows)) == where(
            lambda day: day.rows and "x" in day.saw
        )
        assert members(records.written_after(4)) == where(lambda day: day.write > 4)
        assert members(records.built_after(4)) == where(lambda day: day.seq > 4)
        assert members(records.of_run("a")) == where(lambda day: day.run == "a")


def test_the_newest_write_is_found_for_spans_that_are_cut_otherwise_or_alike(cases):
    for records, expected in cases:
        others = array("q", range(0, 30, 3)), array("q", range(2, 32, 3))
        for starts, ends in [others, (records.starts, records.ends)] if len(records) else [others]:
            spans = map(range, starts, ends)
            newest = [max(expected.get(point, Day()).write for point in span) for span in spans]
            assert list(records.newest_writes(starts, ends)) == newest


def test_a_checkpoint_and_a_copy_hold_the_same_days(cases):
    for records, expected in cases:
        stored = write_event(checkpoint(History(7, records, last_write=3)))
        assert read_checkpoint("checkpoint", 7, stored) == History(7, records, last_write=3)
        deepcopy(records).update(0, 30, lambda day: day._replace(write=99, saw={"x": 99}))
        assert points(records) == expected
