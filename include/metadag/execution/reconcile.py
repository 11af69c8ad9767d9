"""Comparing the ledger with the warehouse before a node is built."""

import logging
from contextlib import suppress

from metadag.errors import GateError, InputError
from metadag.execution.run import Run
from metadag.ledger.events import Adopted, Changed, Event, Linked, Lost
from metadag.ledger.history import History
from metadag.periods import NO_DAYS
from metadag.planning import corrections, moves
from metadag.planning.planner import counted_units
from metadag.planning.state import ProjectState, whole_key
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def reconcile(run: Run, node: Node) -> None:
    """Brings a batched model's record into line with its table and its meta. The caller holds its lock."""
    stored = run.stored(node)
    if refusal := run.refusal(node, stored) or (not len(stored.days) and run.state(node).history(node).refusal):
        raise GateError(f"{node.name} was not built: {refusal}.")
    _move(run, node)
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
    links = list(corrections.links(run.state(node), node))
    for other in run.project.read_whole(node):
        if any(isinstance(event, Linked) and whole_key(other) in event.saw for event in links):
            log.warning("%s follows %s from now on. For earlier changes of it, run with dates.", node.name, other.name)
    run.record(node, links)


def corrections_for(run: Run, state: ProjectState, node: Node, stored: History) -> list[Event]:
    """The events that `reconcile` would record."""
    if not len(stored.days):
        # A table that has become a batched model has no days yet, but still its record.
        reset = () if stored.build else corrections.reset(state, node, run.records_of_readers(node))
        return [*reset, *run.discrepancies(node, stored)]
    # A full refresh discards every recorded day, and the old table may lack the new date column.
    is_refreshed = node.id in run.selected and corrections.is_refreshing(run.request, node, stored)
    return [] if is_refreshed else run.discrepancies(node, stored)


def _move(run: Run, node: Node) -> None:
    """Takes over the table and the verdicts that the model had under another name."""
    is_unknown = node.own_key not in ("", node.key) and not run.stored(node).traits.package
    if is_unknown and (others := run.unclaimed_records()):
        log.warning(
            "%s has no record as %s, so it starts anew. If it was one of %s, correct its recorded_as in %s.",
            *(node.name, node.key, ", ".join(sorted(others)[:5]), node.file),
        )
    if former := run.former_table(node, run.stored(node)):
        if not run.is_unbuilt(node):
            raise InputError(
                f"{node.name} ({node.file}) is recorded as {node.key}, but both {former.table.sql} and "
                f"{node.table.sql} exist. The record is that of the first. Move the second out of the way, and the "
                "next run gives the first its name."
            )
        run.backend.staging.tidy(former, NO_DAYS)
        run.backend.tables.move(former, node)
        log.warning("%s has been renamed to %s.", former.table.sql, node.table.sql)
    run.record(node, moves.renamed_tests(run.project, node, run.stored(node)))


def recover(run: Run, node: Node) -> None:
    """Records the rows that `recovered` finds. The caller holds the model's lock."""
    for event in recovered(run, run.state(node), node):
        if isinstance(event, Changed) and event.ends_refresh:
            days = node.batching.calendar.describe(event.days)
            log.warning(
                "The unfinished full refresh of %s is given up, since it would drop %s, now closed.", node.name, days
            )
        run.record(node, [event])


def recovered(run: Run, state: ProjectState, node: Node) -> list[Event]:
    """The events that take up old rows which the record lacks: those before it, and those of unfinished closed days."""
    history, tables, events = state.history(node), run.backend.tables, list[Event]()
    earlier, stranded = corrections.newly_in_range(node, history), corrections.stranded(state, node)
    if not (earlier or stranded) or tables.kinds([node]) != ["table"]:
        return []
    # A table that a full refresh is about to drop may lack the new date column.
    with suppress(InputError):
        if earlier and (rows := tables.count_rows(node, earlier)):
            events.append(Adopted(rows=counted_units(node.batching.calendar, rows)))
        for found in corrections.as_they_are(node, tables.count_rows(node, stranded) if stranded else {}):
            events.append(found.but(ends_refresh=True) if history.recreate else found)
    return events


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
