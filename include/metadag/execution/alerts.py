"""Failing a run for the days that need a person, though they hold nothing: those that are shrunk or late."""

from collections.abc import Iterator

from metadag.errors import GateError
from metadag.execution.run import Run
from metadag.periods import Spans
from metadag.planning import lateness, planner, shrinking
from metadag.planning.steps import may_alert
from metadag.project.nodes import Node


def raise_alerts(run: Run) -> None:
    """Raises for shrunk and late days. It need not wait for tests: a day that fails one fails the run anyway."""
    if lines := [line for its in alerts(run).values() for line in its]:
        raise GateError("\n".join(lines))


def alerts(run: Run) -> dict[Node, list[str]]:
    """A message for each such cause, by the selected model that has it."""
    nodes = [node for node in run.project.in_order(run.selected) if may_alert(run.project, node)]
    run.backend.ledger.read(node.key for node in nodes)
    return {node: lines for node in nodes if (lines := [*_shrunk(run, node), *_late(run, node)])}


def _shrunk(run: Run, node: Node) -> Iterator[str]:
    if run.stored(node).shrunk and not run.project.pause_of(node):
        state, request = run.state(node), run.request
        if found := [one for one in shrinking.standing(state, node) if request.routine or one.run == request.run]:
            days = node.batching.calendar.describe(shrinking.days_of(found))
            yield f"{node.name} {days} has shrunk: {shrinking.describe(state, node, found)}."


def _late(run: Run, node: Node) -> Iterator[str]:
    if node.batching.due_within_hours is None or not run.request.routine or run.request.historical:
        return
    state = run.state_for_gate(node)
    late = lateness.overdue(state, node) & state.missing(node)
    held = {hold.cause: hold.days for hold in planner.gate(state, node, late)}
    for cause, days in {**held, "it has not been built": late - Spans.union(held.values())}.items():
        if days:
            label = node.batching.calendar.describe(days)
            yield f"{node.name} {label} is late: {lateness.describe(node)}, and {cause}."
