"""The days of a source that do not meet its `ready_when` yet."""

from metadag.ledger.events import UNREADY
from metadag.periods import MAX_TIME, NO_DAYS, Spans
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role


def unready(state: ProjectState, source: Node) -> Spans:
    """Those that fell short when they were last checked, and that nobody has accepted."""
    history = state.history(source)
    return history.unready - history.accepted_days(UNREADY) if source.ready_when else NO_DAYS


def ready_in(state: ProjectState, node: Node) -> dict[str, Spans]:
    """For each of its sources with `ready_when`, the days that were ready when the tables between were last built."""
    sources = [source for source in state.project.sources(node) if source.ready_when]
    found = {source.key: state.history(source).ready for source in sources}
    for table in state.project.inputs(node) if sources else ():
        history = state.history(table)
        for source in state.project.sources(table) if table.role is Role.STORED and not history.outside else ():
            if source.ready_when:
                found[source.key] &= history.copied_ready.get(source.key, NO_DAYS)
    return found


def not_copied(state: ProjectState, source: Node, node: Node) -> Spans:
    """The days that are ready, but may not have been when a table between the source and the node copied them."""
    history = state.history(source)
    return history.ready - ready_in(state, node)[source.key] - history.accepted_days(UNREADY)


def read_by(state: ProjectState, source: Node, reader: Node, days: Spans) -> Spans:
    """The source's days that these of a batched reader need. Those outside the reader's range are not waited for."""
    meta = reader.batching
    read = meta.calendar.widen(days, meta.days_before, meta.days_after) & meta.range
    calendar = state.project.calendar(source)
    return calendar.widen(read) - Spans.between(calendar.shift(state.request.clock, 1), MAX_TIME)


def describe(source: Node) -> str:
    """Why a day waits."""
    return f"{source.name} does not meet its ready_when, {' '.join((source.ready_when or '').split())}"
