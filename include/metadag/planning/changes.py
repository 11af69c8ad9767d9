"""What follows when a batch changes rows of days outside its window."""

from collections.abc import Mapping
from dataclasses import dataclass

from metadag.periods import MAX_TIME, NO_DAYS, Span, Spans
from metadag.project.nodes import Node


@dataclass(frozen=True)
class Change:
    """One write of a batch, as seen before it is committed. A microbatch model makes one for each of dbt's batches."""

    days: Spans = NO_DAYS
    """The days whose rows it changes. Those within the window may be left out, unless they were asked for."""
    filled: Spans = NO_DAYS
    """The days that its rows lie in."""
    rows: Mapping[int, int] | None = None
    """How many there are, by the start of each day. None if they were not counted."""
    reads_itself: bool | None = None
    """Whether its SQL reads the model's own table. None if it creates the table, and so cannot."""
    ignored_columns: tuple[str, ...] = ()
    """Those of its SQL that the table lacks, and that dbt leaves out."""
    is_unaccounted: bool = False
    """It has replaced rows that were not looked for. It has to be undone, and made again with `Search.everywhere`."""


@dataclass(frozen=True)
class Search:
    """How far to look for the rows that a keyed batch replaces."""

    everywhere: bool = False
    """Join the new keys to the whole table. Else, where the warehouse counts replaced rows, the window is enough."""
    by_value: bool = False
    """Also find which days within the window change."""
    is_first_build: bool = False
    """No day of the window has been written before."""


def reach(node: Node, window: Span, change: Change) -> int:
    """How far back from its window's end the batch leaves rows in earlier days, in seconds."""
    left = change.days & change.filled if node.strategy.updates(node.date_column) else change.days
    earlier = left & node.batching.range & Spans.between(node.batching.range.start, window[0])
    return window[1] - earlier.start if earlier else 0


def overwritten(node: Node, window: Span, change: Change, known_reach: int) -> Spans:
    """The later days whose batches, in date order, would have the last word on rows that this one changes."""
    calendar = node.batching.calendar
    reached = Spans((start, max(end, calendar.floor(end - 1) + known_reach)) for start, end in change.days)
    return calendar.widen(reached) & Spans.between(window[1], MAX_TIME) & node.batching.range
