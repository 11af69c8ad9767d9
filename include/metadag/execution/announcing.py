"""Choosing the days of an asset event."""

from metadag.execution.run import Run
from metadag.execution.testing import lock_of_verdicts
from metadag.ledger.events import Announced
from metadag.periods import ALL_DAYS, Spans
from metadag.planning import assertions, gate, scope
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node


def announce(run: Run, node: Node, is_retry: bool = False) -> Spans | None:
    """The days to tell others of, once for each write, when all of the node's tests have passed on them."""
    with run.locked([lock_of_verdicts(node)]):
        state = run.state(node, *scope.tested_with(run.project, [node]))
        history, request = state.history(node), run.request
        tests = [test for test in run.project.tests_of(node) if assertions.applies(state, test)]
        if not node.is_built or run.project.pause_of(node) or any(assertions.untested(state, test) for test in tests):
            return None
        last, shown, told = history.announcement, state.shown(node), history.announced_saw
        days = Spans(last.get("failed", ()))
        failed = Spans.union(assertions.failed(state, test) for test in tests) | _failed_above(state, node)
        # A day that was left out may have lost its rows since.
        failed |= days & Spans.union(state.missing(origin) for origin in state.batched_shown(node))
        if is_new := history.last_write > history.announced:
            days |= Spans.union(state.written(o, told.get(o.key, 0), shown[o.key]) for o in state.batched_shown(node))
        if days - failed or (is_new and not failed):
            saw = shown if is_new else told
            run.record(node, [Announced(days=days - failed, saw=saw, clears=request.clears, failed=days & failed)])
            return days - failed
        # Airflow sends the event only when the task succeeds, so that of an earlier try was lost.
        is_lost = is_retry and (last.get("run"), last.get("clears")) == (request.run, request.clears)
        return Spans(last["days"]) - failed if is_lost and failed != ALL_DAYS else None


def _failed_above(state: ProjectState, node: Node) -> Spans:
    """The failed days that a view shows, and those whose test is gone though its failure still stands."""
    shown = [*state.project.inputs(node), node] if node.is_live else [node]
    origins = [other for other in shown if other.incrementality]
    dropped = (days for origin in origins for days in assertions.dropped_failures(state, origin, shown).values())
    return Spans.union([*dropped, *(hold.days for hold in (gate.failures_shown(state, node) if node.is_live else ()))])
