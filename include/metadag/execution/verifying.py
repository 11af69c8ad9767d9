"""Comparing recorded days with what the warehouse holds."""

import logging
from typing import Any

from metadag.errors import GateError
from metadag.execution.run import Run
from metadag.ledger.events import Event, Lost
from metadag.ledger.history import History
from metadag.periods import NO_DAYS, Calendar, Spans
from metadag.planning import closing
from metadag.planning.state import ProjectState, before
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def report(run: Run) -> dict[str, Any]:
    """The JSON of `metadag verify`: of the selected batched models, and compared sources at or above them."""
    project, selected, found = run.project, run.project.in_order(run.selected), []
    sources = [source.id for node in selected for source in project.sources(node) if source.is_compared]
    for node in project.in_order([*sources, *(node.id for node in selected if node.role is Role.BATCHED)]):
        if (history := run.stored(node)).refusal:
            raise GateError(f"{node.name} cannot be verified: {history.refusal}.")
        for span in differing(run, node, history):
            first, last = project.calendar(node).first_and_last(span)
            found.append({"relation": node.name, "first": first, "last": last})
    return {"differences": found}


def differing(run: Run, node: Node, history: History) -> Spans:
    """The recorded days, within the run's dates, that differ. Where there is no fingerprint, the rows are counted."""
    calendar = run.project.calendar(node)
    if node.role is Role.BATCHED:
        days = history.days.where(lambda day: day.status == "built") - history.expired
    else:
        until = history.look and history.look.compared_until
        days = before(until) - purged(run, node) if until else NO_DAYS
    days &= run.request.scope(calendar)
    if not days or run.is_unbuilt(node):
        return days & history.days.where(lambda day: day.has_rows)
    found = []
    # A column that has been added since is no difference. One that has gone is.
    for key, names in history.traits.column_sets.items():
        if its := days & history.days.where(lambda day: day.has_rows and day.columns == key):  # noqa: B023
            found.append(run.backend.tables.contents(node, its, names).differing(history, its, trusts_counts=False))
            days -= its
    if days:
        found.append(run.backend.tables.contents(node, days, ()).differing(history, days, trusts_counts=True))
    return Spans.union(found)


def purged(run: Run, source: Node) -> Spans:
    """The days that a source no longer keeps."""
    daily = Calendar("day", run.project.calendar(source).timezone)
    return before(daily.shift(run.request.present(daily), -source.keep_days)) if source.keep_days else NO_DAYS


def corrections(run: Run, state: ProjectState, node: Node) -> list[Event]:
    """In a run with `verify`, the event that has a batched model's differing days built again."""
    days = differing(run, node, state.history(node)) & node.batching.range if run.request.conf.verify else NO_DAYS
    closed, describe = days & closing.unwritable(state, node), node.batching.calendar.describe
    if closed:
        log.warning(
            "%s %s differs from its record, but is closed, and so is left as it is.", node.name, describe(closed)
        )
    return [Lost(days=days - closed, written=True, differs=True)] if days - closed else []
