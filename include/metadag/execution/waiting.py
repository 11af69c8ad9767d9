"""Waiting, through the ledger, for a node that another DAG builds."""

import logging
from dataclasses import replace

from metadag.execution.run import Run
from metadag.periods import ALWAYS, Spans
from metadag.planning import assertions, gate
from metadag.planning.facts import Facts
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def is_over(run: Run, node: Node, horizon: int | None, deadline: int) -> bool:
    """Only saves a run from coming too early. Whatever it returns, the gate decides what is built.

    `horizon` is the today by which the other DAG can be expected to have built its days; None if it has no schedule.
    """
    if horizon is None or run.request.backfill:
        return True
    facts = replace(run, request=replace(run.request, asked_at=horizon)).facts()
    if _has_failed(facts, node) or not (awaited := _awaited(facts, node)):
        return True
    if run.request.clock >= deadline:
        log.warning("Going on without waiting any longer: %s. A later run builds the days that wait.", awaited)
        return True
    log.info("Waiting: %s.", awaited)
    return False


def _days(facts: Facts, origin: Node) -> Spans:
    named = facts.request.conf.days(origin.batching.calendar)
    return facts.due(origin) & (named or ALWAYS)


def _has_failed(facts: Facts, node: Node) -> bool:
    """Then the tasks behind it are to fail, and say why."""
    tests = [test for test in facts.project.tests_of(node) if assertions.applies(facts, test)]
    days = facts.missing(node) & _days(facts, node) if node.role is Role.BATCHED else ALWAYS
    held = gate.holds(facts, node, days)
    return any(assertions.failed(facts, test) for test in tests) or any(hold.kind == "blocked" for hold in held)


def _awaited(facts: Facts, node: Node) -> str | None:
    origins, shown = facts.batched_shown(node), facts.shown(node)
    for origin in origins:
        behind = facts.missing(origin) | facts.stale(origin) | facts.written(origin, shown[origin.key])
        if days := behind & _days(facts, origin):
            return f"{node.name} does not have {origin.batching.calendar.describe(days)} yet"
    if node.role is not Role.BATCHED and (not facts.exists(node) or facts.history(node).building):
        return f"{node.name} has not been built"
    wanted = Spans.union(_days(facts, origin) for origin in origins) if origins else ALWAYS
    for test in facts.project.tests_of(node):
        if assertions.applies(facts, test) and assertions.untested(facts, test) & wanted:
            return f"the test {test.name} on {node.name} has not run yet"
    return None
