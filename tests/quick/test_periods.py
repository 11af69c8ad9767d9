"""Spans and calendars, against plain sets and the standard library's wall clock."""

import random
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from metadag.periods import HOUR, Calendar, Spans

DAY = 24 * HOUR
# Clocks that change at 02:00, at midnight in either direction, by half an hour, and never but with an odd offset.
ZONES = ["UTC", "Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]
NAMES = {"day": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def members(spans):
    return {point for start, end in spans for point in range(start, end)}


def some_spans(rng):
    return [(rng.randrange(30), rng.randrange(30)) for _ in range(rng.randrange(6))]


def instants(zone, rng):
    """Some anywhere, and many near each change of the clocks."""
    hours = range(at("2023-01-01T00:00Z"), at("2025-01-01T00:00Z"), HOUR)
    offsets = {hour: datetime.fromtimestamp(hour, ZoneInfo(zone)).utcoffset() for hour in hours}
    changes = [later for hour, later in pairwise(hours) if offsets[hour] != offsets[later]]
    near = [change + step for change in changes for step in range(-26 * HOUR, 26 * HOUR, 900)]
    return near + [rng.randrange(hours.start, hours.stop) for _ in range(200)]


def test_spans_behave_as_sets_of_instants():
    rng = random.Random(1)
    for _ in range(2000):
        first, second = some_spans(rng), some_spans(rng)
        a, b, left, right = Spans(first), Spans(second), members(first), members(second)
        for spans, expected in [(a | b, left | right), (a & b, left & right), (a - b, left - right)]:
            assert spans == Spans((point, point + 1) for point in expected)
            assert members(spans) == expected
            assert all(end < start for (_, end), (start, _) in pairwise(spans))


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("grain", NAMES)
def test_a_unit_is_all_the_time_that_the_wall_clock_gives_one_name(grain, zone):
    calendar = Calendar(grain, zone)

    def name(instant):
        return datetime.fromtimestamp(instant, ZoneInfo(zone)).strftime(NAMES[grain])

    for instant in instants(zone, random.Random(3)):
        start, end = calendar.floor(instant), calendar.shift(instant, 1)
        assert name(start - 1) != name(start) == name(instant) == name(end - 1) != name(end)
        assert calendar.shift(calendar.shift(instant, 5), -5) == start


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("grain", ["hour", *NAMES])
def test_units_and_batches_tile_time(grain, zone):
    calendar, rng = Calendar(grain, zone), random.Random(4)
    for instant in instants(zone, rng):
        start, end = calendar.floor(instant), calendar.shift(instant, 1)
        assert start <= instant < end
        assert calendar.floor(start) == calendar.floor(end - 1) == start
        assert calendar.floor(end) == calendar.ceil(start + 1) == end
    for instant in rng.sample(instants(zone, rng), 30):
        spans, most = calendar.widen(Spans.between(instant, instant + rng.randrange(1, 9 * DAY))), rng.randint(1, 4)
        batches = list(calendar.batches(spans, most))
        assert [start for start, _ in batches] == [spans.start, *(end for _, end in batches[:-1])]
        assert batches[-1][1] == spans.end
        for start, end in batches:
            assert calendar.floor(end) == end
            assert end - start <= most * DAY + HOUR or end == calendar.shift(start, 1)


@pytest.mark.parametrize("zone", ZONES)
def test_widening_adds_whole_calendar_days(zone):
    calendar = Calendar("day", zone)
    for instant in instants(zone, random.Random(5)):
        wide = calendar.widen(calendar.widen(Spans.between(instant, instant + 1)), before=2, after=1)
        assert wide == Spans.between(calendar.shift(instant, -2), calendar.shift(instant, 2))


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-04-01", 24), ("2024-10-27", 25)])
def test_berlin_days_hold_23_to_25_hours(day, hours):
    noon = at(f"{day}T12:00Z")
    whole = Calendar("day", "Europe/Berlin").widen(Spans.between(noon, noon + 1))
    assert len(list(Calendar("hour", "Europe/Berlin").units(whole))) == hours


def test_labels_are_inclusive():
    span = (at("2024-02-01T00:00Z"), int(datetime(2024, 3, 1, tzinfo=UTC).timestamp()))
    assert Calendar("month").label(span) == "2024-02-01..2024-02-29"
    assert Calendar("hour").label(span) == "2024-02-01T00:00+00:00..2024-02-29T23:00+00:00"
