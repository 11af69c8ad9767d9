"""Which days of a model with `keep_days` are to be deleted."""

from dataclasses import dataclass

from metadag.periods import ALL_DAYS, HOUR, NO_DAYS, Calendar, Spans
from metadag.planning import assertions, closing, shrinking, withheld
from metadag.planning.state import ProjectState, before, onwards
from metadag.project.nodes import Node, Role

MOST_DAYS_UNASKED = 31


@dataclass(frozen=True)
class Expiry:
    """What becomes of the days that are older than a model keeps."""

    days: Spans
    """Those that this run deletes."""
    kept: dict[str, Spans]
    """The others, by why they stay."""


def too_old(state: ProjectState, node: Node) -> Spans:
    """All time before the days that a batched model keeps, by the run's own today, which errs towards keeping."""
    meta = node.batching
    if not meta.keep_days:
        return NO_DAYS
    daily = Calendar("day", meta.timezone)
    return before(meta.calendar.floor(daily.shift(state.request.now(daily), -meta.keep_days)))


def plan(state: ProjectState, node: Node) -> Expiry:
    """Which days this run deletes. The state needs the histories of `scope.with_readers`."""
    request, calendar = state.request, node.batching.calendar
    due = (too_old(state, node) & state.built(node)) - state.history(node).expired
    if due and state.is_ordered(node):
        # Its oldest open day is built from the last one before it that has rows.
        start = ((state.missing(node) - closing.closed(state, node)) | (ALL_DAYS - too_old(state, node))).start
        filled = state.days(node, lambda day: day.has_rows) & before(start)
        due &= before(calendar.floor(filled.end - 1) if filled else start)
    if not due or not request.routine or request.historical or state.project.pause_of(node):
        return Expiry(NO_DAYS, {})
    filled = due & state.days(node, lambda day: day.has_rows)
    # A day may have 25 hours, and a year is deleted whole or not at all.
    is_many = sum(end - start for start, end in filled) > (MOST_DAYS_UNASKED * 24 + 1) * HOUR
    if is_many and filled.end > calendar.shift(filled.start, 1) and not request.conf.expire:
        cause = (
            f"more than {MOST_DAYS_UNASKED} days are older than its keep_days of {node.keep_days}. If that is meant, "
            "delete them with one run with --expire, or the conf expire"
        )
        return Expiry(NO_DAYS, {cause: due})
    kept = {}
    for reader in state.project.readers(node):
        if days := due & calendar.widen(_needed_by(state, node, reader)):
            kept[f"{reader.name} has yet to be built from them"] = days
    return Expiry(due - Spans.union(kept.values()), kept)


def _needed_by(state: ProjectState, node: Node, reader: Node) -> Spans:
    if reader.is_live:
        return NO_DAYS
    if state.history(reader).refusal:
        return ALL_DAYS
    if reader.role is not Role.BATCHED:
        return state.written(node, state.shown(reader)[node.key]) if state.exists(reader) else ALL_DAYS
    meta, tests = reader.batching, state.project.tests_of(reader)
    days = state.missing(reader) | state.stale(reader) | state.days(reader, lambda day: day.partial)
    days |= withheld.recorded(state, reader) | shrinking.days_of(shrinking.standing(state, reader))
    # A day that fails is built again, and one that is untested may yet fail.
    days |= Spans.union(assertions.suspects(state, test, reader, reader) for test in tests)
    days |= Spans.union(assertions.untested(state, test) for test in tests) & state.built(reader)
    closed = closing.closed(state, reader)
    days = (onwards(days - closed) if state.is_ordered(reader) else days) - closed
    return meta.calendar.widen(days & meta.range, meta.days_before, meta.days_after)
