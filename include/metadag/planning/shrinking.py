"""The guard that keeps a run from replacing an old day with far fewer rows, unless it was asked for that day."""

from collections.abc import Mapping

from metadag.ledger.events import SHRUNK, Rows, ShrunkDay
from metadag.periods import ALL_DAYS, NO_DAYS, Spans
from metadag.planning import assertions, closing
from metadag.planning.state import ProjectState, before
from metadag.project.graph import Project
from metadag.project.meta import MAX_SHRINK
from metadag.project.nodes import Node, Role

YOUNG_DAYS = 7
"""Up to this age a day may still be corrected in any way."""


def has_guard(project: Project, node: Node) -> bool:
    """A merge removes no row. What Python or a hook writes cannot be built aside."""
    if node.role is not Role.BATCHED or node.strategy.merges or node.is_python or node.hooks_write:
        return False
    return node.batching.max_shrink < 1 and bool(project.sources(node) or project.origins(node))


def guarded(state: ProjectState, node: Node, window: Spans) -> Spans:
    """Those of the days that have rows to lose, and whose new rows have to be counted first."""
    request, meta = state.request, node.batching
    if not has_guard(state.project, node) or (state.history(node).recreate and request.routine):
        return NO_DAYS
    pieces = (piece for span in window for piece in state.history(node).days.overlapping(*span))
    if not (days := window & Spans((start, end) for start, end, day in pieces if day.rows and day.seq)):
        return NO_DAYS
    lookback = meta.calendar.shift(state.due_end(node), -meta.lookback - 1) if meta.lookback else days.end
    days &= before(min(meta.calendar.floor(state.days_ago(node, YOUNG_DAYS)), lookback)) | _at_the_purge(state, node)
    if not state.project.sources(node):
        days &= _not_from_parents(state, node) - _following(state, node)
    return days if request.routine else days - meta.calendar.widen(request.named_days(meta.calendar))


def _not_from_parents(state: ProjectState, node: Node) -> Spans:
    """The days whose rows its batched parents may not be able to give: it had them first, or they are empty there."""
    days = days_of(state.history(node).shrunk)
    for origin in state.batched_origins(node):
        days |= _not_following(state, node, origin) | state.readers_of(node, _empty(state, origin))
    return days


def _not_following(state: ProjectState, node: Node, origin: Node) -> Spans:
    return state.history(node).days.where(lambda day: origin.key not in day.follows)


def _empty(state: ProjectState, node: Node) -> Spans:
    return state.days(node, lambda day: not day.has_rows)


def _following(state: ProjectState, node: Node, only_emptied: bool = False) -> Spans:
    """The days that are stale because a parent was let shrink. They follow it without a second question."""
    found = []
    for origin in state.batched_origins(node):
        if shrank := state.history(origin).shrank & (_empty(state, origin) if only_emptied else ALL_DAYS):
            found.append(state.readers_of(node, shrank) & state.superseded(node, origin))
    return Spans.union(found)


def _at_the_purge(state: ProjectState, node: Node) -> Spans:
    """The days that read the oldest that a source keeps. Its purge may have begun on that one."""
    kept = [source.keep_days for source in state.project.day_suppliers(node) if source.role is Role.SOURCE]
    oldest = Spans((state.days_ago(node, days), state.days_ago(node, days - 1)) for days in filter(None, kept))
    return state.readers_of(node, oldest)


def shrunk_days(state: ProjectState, node: Node, old: Mapping[int, int], new: Mapping[int, int]) -> list[ShrunkDay]:
    """Those that would lose too much, given the rows that guarded days have and would get, by the start of each."""
    meta, strict, found = node.batching, _at_the_purge(state, node), []
    may_shrink, may_be_emptied = _following(state, node), _following(state, node, only_emptied=True)
    for start, rows in sorted(old.items()):
        day, got = (start, meta.calendar.shift(start, 1)), new.get(start, 0)
        if Spans([day]) & (may_shrink if got else may_be_emptied):
            continue
        had = _last_passed(state, node, Spans([day]))
        if not had:
            # A mend may take away any row that has failed.
            had = rows if had is None else max(rows - _failing_rows(state, node, Spans([day])), 1)
        if got < rows and had - got > (0 if strict & Spans([day]) else round(had * meta.max_shrink, 6)):
            found.append(ShrunkDay(day=day, had=had, got=got, run=state.request.run))
    return found


def lost_rows(state: ProjectState, node: Node, window: Spans, rows: Rows, share: float = 0) -> Spans:
    """The days of the window that have lost more than a share of their recorded rows, if they now have these."""
    now, days = {start: count for start, _, count in rows}, state.history(node).days
    pieces = (piece for span in window for piece in days.overlapping(*span))
    return Spans((start, end) for start, end, day in pieces if day.rows - now.get(start, 0) > day.rows * share)


def let_shrink(state: ProjectState, node: Node, fewer: Spans, rows: Rows, was_built: Spans) -> Spans:
    """Of the days that now have fewer rows, those whose readers are to follow. Nobody asked that of a lost table."""
    is_asked = not state.request.routine or state.request.conf.full_refresh
    share = min(node.batching.max_shrink, MAX_SHRINK)
    return lost_rows(state, node, fewer if is_asked else fewer & was_built, rows, share)


def _last_passed(state: ProjectState, node: Node, day: Spans) -> int | None:
    """The rows with which the day last passed, or 0 if it never has. None if those are the rows that it has."""
    return next((rows for start, end, rows in state.history(node).passed_with if Spans.between(start, end) & day), None)


def _failing_rows(state: ProjectState, node: Node, day: Spans) -> int:
    verdicts = filter(None, (assertions.standing(state, test) for test in state.project.tests_of(node)))
    return max((last.rows_on(day) + (last.other_rows or 0) for last in verdicts), default=0)


def passed_with(state: ProjectState, node: Node, days: Spans) -> Rows:
    """For a batch's record: the rows with which its days last passed. Only tests can come between them and a pass."""
    if not has_guard(state.project, node) or not state.project.tests_of(node):
        return []
    history = state.history(node)
    earlier = [(*span, rows) for start, end, rows in history.passed_with for span in Spans.between(start, end) & days]
    rest = days - Spans(count[:2] for count in earlier)
    had = [(start, end, day.rows) for span in rest for start, end, day in history.days.overlapping(*span) if day.rows]
    return [*earlier, *had, *((*span, 0) for span in rest - Spans(count[:2] for count in had))]


def recorded(state: ProjectState, node: Node) -> list[ShrunkDay]:
    """The days that have kept their old rows, accepted or not. Closing one settles it."""
    shrunk = state.history(node).shrunk
    open_days = node.batching.range - closing.closed(state, node) if shrunk and node.incrementality else NO_DAYS
    return [one for one in shrunk if Spans([one.day]) & open_days]


def standing(state: ProjectState, node: Node) -> list[ShrunkDay]:
    """Those that nobody has accepted."""
    return [one for one in recorded(state, node) if not Spans([one.day]) & state.history(node).accepted_days(SHRUNK)]


def days_of(shrunk: list[ShrunkDay]) -> Spans:
    """The days alone."""
    return Spans(one.day for one in shrunk)


def describe(state: ProjectState, node: Node, shrunk: list[ShrunkDay]) -> str:
    """What the guard has found on these days, and the ways out."""
    had, got = sum(one.had for one in shrunk), sum(one.got for one in shrunk)
    sources = " or ".join(source.name for source in state.project.sources(node)) or "a source above it"
    return (
        f"a rebuild gave {got:,} row(s) where there were {had:,}, so the old rows stay. If {sources} has dropped its "
        "old days, set meta.incrementality.keep_days there. Else accept the day to keep the old rows, or run with its "
        "date to take the new ones"
    )
