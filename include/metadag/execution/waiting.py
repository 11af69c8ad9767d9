"""Waiting, through the ledger, for a node that another DAG builds."""

import logging
from dataclasses import replace

from metadag.execution.run import Run
from metadag.periods import ALL_DAYS, Spans
from metadag.planning import assertions, closing, gate, planner, scope, withheld
from metadag.planning.state import ProjectState, before
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def is_over(run: Run, node: Node, horizon: int | None, deadline: int) -> bool:
    """Only saves a run from coming too early. Whatever it returns, the gate decides what is built.

    `horizon` is the today by which the other DAG can be expected to have built its days; None if it has no schedule.
    """
    if horizon is None or run.request.backfill or run.request.conf.retest or run.project.pause_of(node):
        return True
    state = replace(run, request=replace(run.request, asked_at=horizon)).state(*_asked(run, node))
    if _has_failed(state, node) or not (awaited := _awaited(state, node)):
        return True
    if run.request.clock >= deadline:
        log.warning("Going on without waiting any longer: %s. A later run builds the days that wait.", awaited)
        return True
    log.info("Waiting: %s.", awaited)
    return False


def _asked(run: Run, node: Node) -> list[Node]:
    return [node, *run.project.ancestors(node), *scope.tested_with(run.project, [node])]


def _days(state: ProjectState, origin: Node) -> Spans:
    named = state.request.conf.days(origin.batching.calendar)
    return state.due(origin) & (named or ALL_DAYS)


def _has_failed(state: ProjectState, node: Node) -> bool:
    """Whether all of the node is failed or blocked. Then the tasks behind it are to fail, and say why."""
    tests = [test for test in state.project.tests_of(node) if assertions.applies(state, test)]
    if any(assertions.failed(state, test) and not assertions.is_pinned(state, test) for test in tests):
        return True
    if node.role is not Role.BATCHED:
        return bool(withheld.days(state, node)) or any(hold.kind == "blocked" for hold in gate.holds(state, node))
    held = gate.holds(state, node, state.missing(node) & _days(state, node))
    return any(hold.kind == "blocked" and not hold.test for hold in held)


def _awaited(state: ProjectState, node: Node) -> str | None:
    origins, shown = state.batched_shown(node), state.shown(node)
    for origin in origins:
        unbuilt = (state.missing(origin) | state.stale(origin)) & _days(state, origin)
        # The other DAG builds all days but those that are withheld, closed, left for later, or behind a failed one.
        unbuilt -= withheld.days(state, origin) | closing.closed(state, origin)
        if origin.batching.batches_per_run and (built := state.built(origin)):
            unbuilt -= before(built.end)
        unbuilt -= Spans.union(hold.days for hold in planner.gate(state, origin, unbuilt) if hold.test)
        if days := unbuilt | (state.written(origin, shown[origin.key]) & _days(state, origin)):
            return f"{node.name} does not have {origin.batching.calendar.describe(days)} yet"
    if node.role is not Role.BATCHED and (not state.exists(node) or state.history(node).building):
        return f"{node.name} has not been built"
    wanted = Spans.union(_days(state, origin) for origin in origins) if origins else ALL_DAYS
    for test in state.project.tests_of(node):
        if assertions.applies(state, test) and assertions.untested(state, test) & wanted:
            return f"the test {state.project.title(test)} has not run yet"
    return None
