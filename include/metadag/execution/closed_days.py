"""What a run does when it is asked to write closed days."""

import logging
from collections.abc import Iterator

from metadag.errors import InputError
from metadag.execution.run import Run
from metadag.execution.selection import LeftOut
from metadag.periods import NO_DAYS, Spans
from metadag.planning import closing, corrections, shrinking, withheld
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")

_REOPEN = "--reopen, or the conf reopen"


def check_run(run: Run) -> None:
    """Refuses a full refresh of any model with closed days, and a run whose dates are all closed."""
    conf, batched = run.request.conf, _batched(run)
    check_refresh(run, batched)
    if not conf.has_dates or conf.retest or run.request.dates_only_narrow:
        return
    parts: list[LeftOut] = []
    for node in batched:
        state = run.state(node)
        if (conf.days(node.batching.calendar) & state.due(node)) - closing.unwritable(state, node):
            return
        parts += days_left_out(state, node)
    if parts:
        part = parts[0]
        raise InputError(
            f"Every day that this run asks for is closed, such as {part.first} of {part.model}: {part.cause}"
        )


def check_refresh(run: Run, nodes: list[Node]) -> None:
    """Refuses a full refresh that would drop closed days of these batched models."""
    request, lines = run.request, list[str]()
    if not request.conf.full_refresh or request.conf.reopen:
        return
    state = run.state(*nodes)
    for node in nodes:
        history, calendar = state.history(node), node.batching.calendar
        if corrections.is_refreshing(request, node, history) and not run.project.pause_of(node):
            # An earlier refresh that has not replaced the table has left its rows.
            there = history.days.where(lambda day: day.has_rows) if history.recreate else state.built(node)
            closed = closing.by_cause(state, node) | dict(closing.reading_lost_days(state, node))
            found = {cause: days & there for cause, days in closed.items()}
            lines += [f"- {node.name} {calendar.describe(days)}: {cause}." for cause, days in found.items() if days][:1]
    if lines:
        raise InputError(
            "\n".join(["A full refresh would drop closed days, which may be the only copy:", *lines, ""])
            + "Leave those models out. To add a column, set on_schema_change: append_new_columns and run with dates. "
            + f"To drop the days all the same, add {_REOPEN}."
        )


def record(run: Run, node: Node) -> None:
    """Records which days the model can no longer build, and warns of those that are new. The caller holds its lock."""
    state, known = run.state(node), run.stored(node).unavailable
    new = (closing.unavailable(state, node) - known) & state.missing(node) & closing.unwritable(state, node)
    for cause, days in closing.by_cause(state, node).items():
        if days & new:
            log.warning(
                "%s %s is missing and closed, since %s.", node.name, node.batching.calendar.describe(days & new), cause
            )
            new -= days
    run.record(node, closing.record(state, node))


def left_out(run: Run) -> list[LeftOut]:
    """The closed days that the run's dates name, and all that a run with `verify` cannot reach."""
    nodes = () if run.request.routine and not run.request.conf.verify else _batched(run)
    return [part for node in nodes for part in days_left_out(run.state(node), node)]


def days_left_out(state: ProjectState, node: Node) -> Iterator[LeftOut]:
    """Those of one model."""
    request, calendar = state.request, node.batching.calendar
    asked = NO_DAYS if request.conf.retest else request.named_days(calendar) & state.due(node)
    if request.conf.verify:
        asked = request.scope(calendar) & state.days(node, lambda day: day.has_rows)
        others = {
            "its withheld rows lie beside its table, and stay until the day is published.": withheld.recorded(
                state, node
            ),
            "it keeps its old rows, since a rebuild gave far fewer.": shrinking.days_of(
                shrinking.recorded(state, node)
            ),
        }
        for cause, days in others.items():
            yield from (LeftOut(cause, None, node.name, *calendar.first_and_last(span)) for span in days)
    left: Spans = asked and asked & closing.unwritable(state, node)
    for cause, days in closing.by_cause(state, node).items() if left else ():
        for span in days & left:
            yield LeftOut(
                f"closed, since {cause}. To write it, add {_REOPEN}.", None, node.name, *calendar.first_and_last(span)
            )
        left -= days


def _batched(run: Run) -> list[Node]:
    return [node for node in run.project.in_order(run.selected) if node.role is Role.BATCHED]
