"""Comparing the ledger with the warehouse before a node is built."""

import logging

from metadag.errors import GateError
from metadag.execution.run import Run
from metadag.ledger.events import Adopted, Event, Lost
from metadag.ledger.history import History
from metadag.planning import corrections
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def reconcile(run: Run, node: Node) -> None:
    """Brings a batched model's record into line with its table and its meta. The caller holds its lock."""
    stored = run.stored(node)
    if refusal := run.refusal(node, stored):
        raise GateError(f"{node.name} was not built: {refusal}.")
    events = corrections_for(run, run.state(node), node, stored)
    match events[:1]:
        case [Adopted()]:
            log.info("%s has a table but no record. Adopting the days that have rows.", node.name)
        case [Lost(written=True)]:
            log.warning("The record of %s was deleted. Whatever was built from it is stale.", node.name)
        case [Lost(days=days)]:
            lost = node.batching.calendar.describe(days)
            cause = "was dropped or cut back outside metadag"
            log.warning("%s %s. These days are missing again: %s.", node.name, cause, lost)
    run.record(node, events)
    run.record(node, recovered(run, run.state(node), node))
    run.record(node, corrections.links(run.state(node), node))


def corrections_for(run: Run, state: ProjectState, node: Node, stored: History) -> list[Event]:
    """The events that `reconcile` would record."""
    if not len(stored.days):
        # A table that has become a batched model has no days yet, but still its record.
        reset = () if stored.build else corrections.reset(state, node, run.records_of_readers(node))
        return [*reset, *run.discrepancies(node, stored)]
    # A full refresh discards every recorded day, and the old table may lack the new date column.
    is_refreshed = node.id in run.selected and corrections.is_refreshing(run.request, node, stored)
    return [] if is_refreshed else run.discrepancies(node, stored)


def recovered(run: Run, state: ProjectState, node: Node) -> list[Event]:
    """The events that take up the rows of closed days whose record was left unfinished, or which were restored."""
    days = corrections.stranded(state, node)
    if not days or run.is_unbuilt(node):
        return []
    return list(corrections.as_they_are(node, run.backend.tables.count_rows(node, days)))


def require_inputs(run: Run, node: Node) -> None:
    """The ledger hears of a dropped or emptied table only from that table's own task, which this run may not have."""
    inputs = [other for other in run.project.inputs(node) if other.is_built]
    stored = run.backend.ledger.read(other.key for other in inputs)

    def was_seen_to(other: Node) -> bool:
        build = stored[other.key].build
        return other.id in run.selected and (
            other.role is not Role.STORED or bool(build and build.run == run.request.run)
        )

    others = [other for other in inputs if not was_seen_to(other)]
    for other, kind in zip(others, run.backend.tables.kinds(others), strict=True):
        if kind is None or run.has_lost_rows(other, stored[other.key]):
            how = "is not in the warehouse" if kind is None else "was emptied or cut back outside metadag"
            raise GateError(
                f"{node.name} was not built: it reads {other.name}, which {how}. "
                f"Run {other.name} first, or select it too."
            )
