"""The recorded days of one relation."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress, pairwise, repeat
from operator import gt, is_not, ne, or_
from typing import Any, Literal, NamedTuple

from metadag.ledger.events import Seen
from metadag.periods import Spans

Status = Literal["writing", "built", "lost"]
_NEAR_THE_END = 100
"""Within so many pieces of the end, where most changes are, the outline is mended instead of made again."""
UNSEEN = -1
"""In a column of `saw`: the day has no record of that upstream."""


class Day(NamedTuple):
    """The latest that is known of some days of a batched model or a watched source."""

    status: Status = "built"
    write: int = 0
    """The event that last changed the rows. 0 if they predate the ledger or there never were any."""
    seq: int = 0
    """The event that last built it, whether or not that changed anything."""
    rows: int = 0
    run: str = ""
    at: int = 0
    code: str = ""
    saw: Seen = {}  # noqa: RUF012
    adopted: bool = False
    partial: bool = False
    """Built before it was over."""
    provisional: bool = False
    """Built while the lookback still had to come back to it."""
    fingerprint: int = 0
    """Of its rows. 0 if there is none."""
    columns: str = ""
    """A digest of the names of the columns that the fingerprint covers."""
    full_code: str = ""
    """A digest of all the code that shaped it. `code` is that of the model alone, as release 0.1.0 reads it."""


class Condition(NamedTuple):
    """The part of a `Day` that its neighbours mostly share."""

    status: Status
    code: str
    adopted: bool
    partial: bool
    provisional: bool
    has_rows: bool
    came_out_empty: bool
    """Not so a day whose rows another day's batch has taken since."""
    follows: tuple[str, ...]
    """The keys of its `saw`."""
    columns: str = ""
    full_code: str = ""


shared_condition = cache(Condition)
"""Equal conditions are one object, so a column of them is small and quick to compare."""

Piece = tuple[int, int, Day]
numbers = partial(array, "q")


@dataclass
class DayRecords:
    """A `Day` for each of some sorted, disjoint spans.

    They are held as columns, so that ten years of a thousand models fit in memory and are searched without a loop.
    """

    starts: "array[int]" = field(default_factory=numbers)
    ends: "array[int]" = field(default_factory=numbers)
    writes: "array[int]" = field(default_factory=numbers)
    seqs: "array[int]" = field(default_factory=numbers)
    rows: "array[int]" = field(default_factory=numbers)
    times: "array[int]" = field(default_factory=numbers)
    fingerprints: "array[int]" = field(default_factory=numbers)
    runs: list[str] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    saw: dict[str, "array[int]"] = field(default_factory=dict)
    _outline: list[tuple[int, int, Condition]] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "DayRecords":
        """The records of pieces that are sorted and disjoint."""
        records = cls()
        records._splice(slice(0, 0), list(pieces))
        return records

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Piece]:
        return map(self._piece, range(len(self)))

    def __deepcopy__(self, _: object) -> "DayRecords":
        columns: dict[str, Any] = {name: copy(column) for name, column in vars(self).items()}
        return DayRecords(**columns | {"saw": {key: copy(column) for key, column in self.saw.items()}})

    def overlapping(self, start: int, end: int) -> list[Piece]:
        """The pieces that have any time in the span, whole."""
        return [self._piece(index) for index in range(len(self))[self.position(start, end)]]

    def position(self, start: int, end: int) -> slice:
        """Where in the columns the pieces stand that have any time in the span."""
        return slice(bisect_right(self.ends, start), bisect_left(self.starts, end))

    def where(self, holds: Callable[[Condition], object]) -> Spans:
        """The days whose condition meets a test."""
        if self._outline is None:
            self._outline = self._outline_from(0)
        return Spans((start, end) for start, end, condition in self._outline if holds(condition))

    def written_after(self, event: int) -> Spans:
        """The days whose rows a later event has changed."""
        return self.chosen(map(gt, self.writes, repeat(event)))

    def built_after(self, event: int) -> Spans:
        """The days that a later event has built, whatever has become of them."""
        return self.chosen(map(gt, self.seqs, repeat(event)))

    def of_run(self, run: str) -> Spans:
        """The days that the run was the last to build or change."""
        return self.chosen(map(run.__eq__, self.runs))

    def newest_writes(self, starts: "array[int]", ends: "array[int]") -> Iterable[int]:
        """For each of some sorted spans, the last event that changed any row in it, or 0."""
        same = self.position(starts[0], ends[-1])
        if (self.starts[same], self.ends[same]) == (starts, ends):
            return self.writes[same]
        firsts, lasts = map(partial(bisect_right, self.ends), starts), map(partial(bisect_left, self.starts), ends)
        return map(partial(max, default=0), map(self.writes.__getitem__, map(slice, firsts, lasts)))

    def update(self, start: int, end: int, change: Callable[[Day], Day]) -> None:
        """Replaces each day in the span by `change` of it. Where there is none, `change` gets the default."""
        pieces, reached = list[Piece](), start
        for first, last, day in self.overlapping(start, end):
            low, high = max(first, start), min(last, end)
            pieces += [(reached, low, change(Day()))] if reached < low else []
            pieces += [(first, low, day), (low, high, change(day)), (high, last, day)]
            reached = high
        pieces += [(reached, end, change(Day()))] if reached < end else []
        self._splice(self.position(start, end), [piece for piece in pieces if piece[0] < piece[1]])

    def _outline_from(self, first: int) -> list[tuple[int, int, Condition]]:
        """The pieces from a position on, with neighbours of one condition joined."""
        starts, ends, conditions = self.starts[first:], self.ends[first:], self.conditions[first:]
        gaps, changes = map(ne, starts[1:], ends), map(is_not, conditions[1:], conditions)
        cuts = [0, *compress(range(1, len(starts)), map(or_, gaps, changes)), len(starts)] if starts else []
        return [(starts[a], ends[b - 1], conditions[a]) for a, b in pairwise(cuts)]

    def chosen(self, flags: Iterable[object]) -> Spans:
        """The pieces whose flag is true, given one for each."""
        return Spans((self.starts[index], self.ends[index]) for index in compress(range(len(self)), flags))

    def _piece(self, index: int) -> Piece:
        status, code, adopted, is_partial, provisional, _, _, follows, columns, full_code = self.conditions[index]
        counts = self.writes[index], self.seqs[index], self.rows[index], self.runs[index], self.times[index]
        saw = {key: self.saw[key][index] for key in follows}
        rest = adopted, is_partial, provisional, self.fingerprints[index], columns, full_code
        day = Day(*(status, *counts, code, saw, *rest))
        return self.starts[index], self.ends[index], day

    def _splice(self, where: slice, pieces: list[Piece]) -> None:
        if not pieces:
            return
        starts, ends, days = zip(*pieces, strict=True)
        _, writes, seqs, rows, runs, times, _, views, *_ = zip(*days, strict=True)
        for key in {key for view in views for key in view} - self.saw.keys():
            self.saw[key] = numbers([UNSEEN]) * len(self)
        for key, column in self.saw.items():
            column[where] = numbers([view.get(key, UNSEEN) for view in views])
        self.starts[where], self.ends[where], self.writes[where] = numbers(starts), numbers(ends), numbers(writes)
        self.seqs[where], self.rows[where], self.times[where] = numbers(seqs), numbers(rows), numbers(times)
        self.fingerprints[where] = numbers([day.fingerprint for day in days])
        self.runs[where], self.conditions[where] = runs, map(_condition_of, days)
        if self._outline is not None and len(self) - where.start <= _NEAR_THE_END:
            kept = [(start, min(end, starts[0]), its) for start, end, its in self._outline if start < starts[0]]
            self._outline = kept + self._outline_from(where.start)
        else:
            self._outline = None


def _condition_of(day: Day) -> Condition:
    flags = day.adopted, day.partial, day.provisional, bool(day.rows), not day.rows and day.write <= day.seq
    return shared_condition(day.status, day.code, *flags, tuple(sorted(day.saw)), day.columns, day.full_code)
