"""The days of a source that do not meet its `ready_when` yet."""

from metadag.ledger.events import UNREADY
from metadag.periods import MAX_TIME, NO_DAYS, Spans
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node


def unready(state: ProjectState, source: Node) -> Spans:
    """Those that fell short when they were last checked, and that nobody has accepted."""
    history = state.history(source)
    return history.unready - history.accepted_days(UNREADY) if source.ready_when else NO_DAYS


def read_by(state: ProjectState, source: Node, reader: Node, days: Spans) -> Spans:
    """The source's days that these of a batched reader need. Those outside the reader's range are not waited for."""
    meta = reader.batching
    read = meta.calendar.widen(days, meta.reads_days_before, meta.reads_days_after) & meta.range
    calendar = state.project.calendar(source)
    return calendar.widen(read) - Spans.between(calendar.shift(state.request.clock, 1), MAX_TIME)


def describe(source: Node) -> str:
    """Why a day waits."""
    return f"{source.name} does not meet its ready_when, {' '.join((source.ready_when or '').split())}"
