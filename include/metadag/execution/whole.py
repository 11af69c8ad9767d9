"""Building a node that has no batches, and getting any node its turn."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from metadag.errors import GateError
from metadag.execution import sources, views
from metadag.execution.reconcile import require_inputs
from metadag.execution.run import Run
from metadag.execution.testing import run_tests, run_unit_tests
from metadag.planning import assertions, gate, planner, truth
from metadag.planning.facts import Facts
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")

_MOST_CATCH_UPS = 5


def build(run: Run, node: Node, full_refresh: bool = False, if_changed: bool = False) -> bool:
    """Returns whether it was built. `if_changed` leaves it alone while its code is as it was."""
    request = run.request
    if node.resource == "snapshot" and request.historical:
        log.info("%s is a snapshot of the present, so a historical run skips it.", node.name)
        return False
    sources.watch(run, run.project.inputs(node))
    with views.sparing_other_views(run, node), turn(run, node, lambda facts: gate.holds(facts, node)) as (facts, held):
        if held:
            settle(facts, node, held)
            return False
        history = facts.history(node)
        full_refresh |= request.conf.full_refresh and request.run not in history.refreshed_by
        unchanged = node.code and history.build and history.build.code == node.code and not history.building
        if (
            if_changed
            and unchanged
            and not full_refresh
            and not (run.is_unbuilt(node) or run.has_lost_rows(node, history))
        ):
            log.info("%s has not changed since it was built.", node.name)
            return False
        require_inputs(run, node)
        for test in assertions.dropped_tests(facts, node):
            log.warning("The test %s is gone, so its failure is dropped. %s is built without it.", test, node.name)
        run_unit_tests(run, node)
        detail = {"code": node.code, "saw": facts.visible(node), "full_refresh": request.conf.full_refresh}
        run.record(node, [("began", {}), *truth.description(node, history)])
        run.site.dbt.build(node, full_refresh)
        has_rows = node.role is Role.STORED and any(run.project.children(node)) and run.site.tables.has_rows(node)
        run.record(node, [("built", detail), *truth.description(node, history, has_rows=has_rows)])
    log.info("Built %s.", node.name)
    return True


def settle(facts: Facts, node: Node, held: list[gate.Hold]) -> None:
    """Says what waits, and raises if any of it fails the task."""
    fatal = planner.fatal(facts, node, held)
    for hold in held:
        if hold not in fatal:
            log.warning("%s", describe(node, hold))
    if fatal:
        raise GateError("\n".join(describe(node, hold) for hold in fatal))


def describe(node: Node, hold: gate.Hold) -> str:
    days = f" {node.batching.calendar.describe(hold.days)}" if node.role is Role.BATCHED else ""
    return f"{node.name}{days} is {'blocked' if hold.kind == 'blocked' else 'waiting'}: {hold.cause}."


@contextmanager
def turn(
    run: Run, node: Node, holds: Callable[[Facts], list[gate.Hold]], jointly: bool = False
) -> Iterator[tuple[Facts, list[gate.Hold]]]:
    """Holds the node's locks, and gives the facts and the holds as of then.

    An overlapping run may have written upstream days since this run tested them. Waiting for it could starve a small
    pool, so this task does the tests and tables in between itself.
    """
    may_help = True
    for attempts_left in reversed(range(_MOST_CATCH_UPS + 1)):
        with views.reading(run, run.project.inputs(node), partial(run.writing, node, jointly)) as facts:
            held = holds(facts)
            if not (may_help and attempts_left and any(hold.kind == "unsettled" for hold in held)):
                yield facts, held
                return
        may_help = _catch_up(run, node)


def _catch_up(run: Run, node: Node) -> bool:
    """Returns whether it did anything."""
    project, helped = run.project, False
    # A failure is in the ledger, where the gate will find it.
    with suppress(GateError):
        for table in project.ancestors(node, through=lambda other: not other.is_origin):
            if table.id in run.selected and table.role is Role.STORED and run.facts().lags(table):
                helped |= build(run, table)
        facts = run.facts()
        tests = [
            test
            for test in project.gates(node)
            if project.subjects(test)[0].id in run.selected
            and assertions.applies(facts, test)
            and assertions.untested(facts, test)
        ]
        if tests:
            helped = True
            run_tests(run, tests)
    return helped
