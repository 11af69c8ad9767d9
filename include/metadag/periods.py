"""Time as metadag counts it.

An instant is whole seconds since the Unix epoch. A span is a half-open pair of instants. Inclusive dates exist only
in labels and in what people type.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

Grain = Literal["hour", "day", "month", "year"]
Span = tuple[int, int]

HOUR = 3600
# Finite, so that calendar arithmetic needs no special case for open ends.
MIN_TIME = int(datetime(1800, 1, 1, tzinfo=UTC).timestamp())
MAX_TIME = int(datetime(3000, 1, 1, tzinfo=UTC).timestamp())


class Spans:
    """An immutable set of instants, held as sorted spans that neither touch nor overlap."""

    __slots__ = ("items",)

    def __init__(self, spans: Iterable[Iterable[int]] = ()) -> None:
        merged: list[Span] = []
        for start, end in sorted(map(tuple, spans)):
            if start >= end:
                continue
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        self.items = tuple(merged)

    @classmethod
    def between(cls, start: int, end: int) -> Spans:
        """The instants from `start` up to, but not including, `end`. Empty unless `start` is the earlier."""
        return cls([(start, end)])

    @classmethod
    def union(cls, sets: Iterable[Spans]) -> Spans:
        """The instants that are in any of the sets."""
        return cls(span for spans in sets for span in spans)

    @property
    def start(self) -> int:
        """The first instant. Raises IndexError if the set is empty."""
        return self.items[0][0]

    @property
    def end(self) -> int:
        """The exclusive end of the last span. Raises IndexError if the set is empty."""
        return self.items[-1][1]

    def __iter__(self) -> Iterator[Span]:
        return iter(self.items)

    def __bool__(self) -> bool:
        return bool(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spans) and self.items == other.items

    def __hash__(self) -> int:
        return hash(self.items)

    def __repr__(self) -> str:
        return f"Spans({list(self.items)})"

    def __or__(self, other: Spans) -> Spans:
        return Spans(self.items + other.items)

    def __and__(self, other: Spans) -> Spans:
        return self - (self - other)

    def __sub__(self, other: Spans) -> Spans:
        kept = []
        for start, end in self.items:
            index = bisect_right(other.items, start, key=lambda span: span[1])
            while index < len(other.items) and other.items[index][0] < end:
                kept.append((start, other.items[index][0]))
                start = other.items[index][1]
                index += 1
            kept.append((start, end))
        return Spans(kept)


NO_DAYS = Spans()
ALL_DAYS = Spans.between(MIN_TIME, MAX_TIME)


@dataclass(frozen=True)
class Calendar:
    """Cuts time into units of one grain, by the wall clock of one zone."""

    grain: Grain = "day"
    timezone: str = "UTC"

    def local(self, instant: int) -> datetime:
        """The instant as a datetime in this calendar's zone."""
        return datetime.fromtimestamp(instant, ZoneInfo(self.timezone))

    def instant(self, moment: datetime) -> int:
        """The instant of a datetime. One without an offset is read on this calendar's wall clock."""
        return int((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))).timestamp())

    def floor(self, instant: int) -> int:
        """The start of the unit that holds the instant."""
        local = self.local(instant)
        if self.grain == "hour":
            # Where the clocks change by half an hour, that half joins the hour before it.
            past = local.minute * 60 + local.second
            return self.floor(instant - past) if past else instant
        month = 1 if self.grain == "year" else local.month
        return self.instant(datetime(local.year, month, local.day if self.grain == "day" else 1))

    def ceil(self, instant: int) -> int:
        """The first start of a unit at or after the instant."""
        return instant if self.floor(instant) == instant else self.shift(instant, 1)

    def shift(self, instant: int, units: int) -> int:
        """The start of the unit that lies `units` after the one that holds the instant."""
        if self.grain == "hour":
            return self.floor(self.floor(instant) + units * HOUR + HOUR // 2)
        local = self.local(instant)
        if self.grain == "day":
            return self.instant(datetime.combine(local.date() + timedelta(days=units), time()))
        if self.grain == "year":
            return self.instant(datetime(local.year + units, 1, 1))
        year, month = divmod(local.year * 12 + local.month - 1 + units, 12)
        return self.instant(datetime(year, month + 1, 1))

    def add_days(self, instant: int, days: int) -> int:
        """The same wall time, some calendar days on."""
        if not days:
            return instant
        daily = Calendar("day", self.timezone)
        # Where the clocks jump at midnight a day begins at 01:00, which is not where other days begin.
        if daily.floor(instant) == instant:
            return daily.shift(instant, days)
        return self.instant(self.local(instant).replace(tzinfo=None) + timedelta(days=days))

    def widen(self, spans: Spans, before: int = 0, after: int = 0) -> Spans:
        """Every unit that the spans touch once they are stretched by some calendar days."""
        return Spans(
            (self.floor(self.add_days(start, -before)), self.ceil(self.add_days(end, after))) for start, end in spans
        )

    def with_repeats(self, spans: Spans) -> Spans:
        """Where the spans end within an hour that the wall clock then repeats, they take in the repeat.

        In a column without a zone the two hours are one, and its rows are written by the window of the second.
        """
        if self.grain != "hour":
            return spans
        return Spans((start, self.shift(end, 1) if self.local(end).fold else end) for start, end in spans)

    def units(self, spans: Spans) -> Iterator[Span]:
        """Cuts the spans at the start of each unit, oldest first."""
        for start, end in spans:
            while start < end:
                yield start, (start := min(self.shift(start, 1), end))

    def count(self, spans: Spans) -> int:
        """How many units the spans hold."""
        if size := {"hour": HOUR, "day": 24 * HOUR}.get(self.grain):
            return sum(round((end - start) / size) for start, end in spans)
        return sum(1 for _ in self.units(spans))

    def batches(self, spans: Spans, days: int) -> Iterator[Span]:
        """Cuts the spans into windows, at gaps and every `days` calendar days. Each holds at least one unit."""
        for start, end in spans:
            while start < end:
                limit = max(self.floor(self.add_days(start, days)), self.shift(start, 1))
                yield start, (start := min(limit, end))

    def name(self, instant: int) -> str:
        """The instant's local date in ISO form; for the grain hour, with its time and offset."""
        local = self.local(instant)
        return local.isoformat(timespec="minutes") if self.grain == "hour" else local.date().isoformat()

    def first_and_last(self, span: Span) -> tuple[str, str]:
        """The names of a span's two ends, both inclusive: dates, or for hours the start of each."""
        return self.name(span[0]), self.name(self.floor(span[1] - 1) if self.grain == "hour" else span[1] - 1)

    def label(self, span: Span) -> str:
        """A span as `2024-01-01..2024-01-31`, both inclusive. An open end is left blank."""
        first, last = self.first_and_last(span)
        return f"{first if is_bound(span[0]) else ''}..{last if is_bound(span[1]) else ''}"

    def describe(self, spans: Spans, most: int = 8) -> str:
        """The spans for a message: the labels of the first `most`, and how many more there are."""
        labels = [self.label(span) for span in spans.items[:most]]
        if labels == [".."]:
            return "every day"
        more = len(spans.items) - most
        return ", ".join(labels) + (f" and {more} more ranges" if more > 0 else "")


def is_bound(instant: int) -> bool:
    """Whether the instant is a real one, and not an open end of time, even one that was stretched or rounded."""
    margin = 50 * 366 * 24 * HOUR
    return MIN_TIME + margin < instant < MAX_TIME - margin
