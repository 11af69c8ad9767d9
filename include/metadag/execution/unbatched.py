"""Building a node that has no batches."""

import logging
from functools import partial

from metadag.errors import WarehouseError
from metadag.execution import publishing, sources, views
from metadag.execution.gating import catch_up, raise_if_blocked
from metadag.execution.reconcile import require_inputs
from metadag.execution.run import Run
from metadag.execution.testing import run_unit_tests
from metadag.ledger.events import Began, BuiltNode
from metadag.planning import assertions, corrections, gate, readiness
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def build(run: Run, node: Node, full_refresh: bool = False, if_changed: bool = False) -> None:
    """Builds it if the gate lets it. `if_changed` leaves it alone while its code is as it was."""
    request = run.request
    if request.conf.retest:
        return
    if node.resource == "snapshot" and request.historical:
        log.info("%s is a snapshot of the present, so a historical run skips it.", node.name)
        return
    sources.watch(run, run.project.inputs(node))
    if node.role is Role.STORED:
        # A day that becomes ready only after this copy was made must not count as ready for the copy's readers.
        sources.check_readiness(run, node)
    with views.sparing_other_views(run, node), run.writing(node):
        state = run.state_for_gate(node)
        views.require(run, state, run.project.inputs(node))
        if held := gate.holds(state, node):
            catch_up(run, state, node, held)
            raise_if_blocked(run, node, held)
            return
        history = state.history(node)
        full_refresh |= request.conf.full_refresh and request.run not in history.refreshed_by
        unchanged = node.code and history.build and history.build.code == node.code and not history.building
        dropped = assertions.dropped_tests(state, node)
        may_stay = if_changed and unchanged and not full_refresh and not dropped
        if may_stay and not (run.is_unbuilt(node) or run.has_lost_rows(node, history)):
            log.info("%s has not changed since it was built.", node.name)
            return
        require_inputs(run, node)
        for test in dropped:
            log.warning("The test %s is gone, so its failure is dropped. %s is built without it.", test, node.name)
        run_unit_tests(run, node)
        built = BuiltNode(code=node.code, saw=state.visible(node), full_refresh=request.conf.full_refresh)
        built = built.but(ready=ready) if (ready := readiness.ready_in(state, node)) else built
        with publishing.checked_first(run, node, None, full_refresh) as cleared:
            if not cleared.days:
                return
            run.record(node, [Began(), *corrections.description(node, history)])
            write = cleared.staged.publish if cleared.staged else partial(run.backend.dbt.build, node)
            compiled = write(full_refresh)
            found: dict[str, object]
            found = {"compiled": compiled} if node.is_live else {"has_rows": _has_rows_for_readers(run, node)}
            run.record(node, [built, *corrections.description(node, history, **found)])
    log.info("Built %s.", node.name)


def _has_rows_for_readers(run: Run, node: Node) -> bool:
    """False also where that cannot be told: a materialization of the project's own need not make a table."""
    try:
        return bool(run.project.children(node)) and run.backend.tables.has_rows(node)
    except WarehouseError:
        return False
