"""What a step does about the days that the gate holds."""

import logging

from metadag.errors import GateError
from metadag.execution.run import Run
from metadag.planning import gate, planner
from metadag.planning.request import Request
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def catch_up(run: Run, state: ProjectState, node: Node, held: list[gate.Hold]) -> None:
    """Has the tables and tests done first that hold the node, where this run could do them itself."""
    if any(hold.kind == "unsettled" for hold in held):
        for steps in gate.steps_behind(state, node, run.selected):
            run.first_do(steps)


def raise_if_blocked(request: Request, node: Node, held: list[gate.Hold]) -> None:
    """Says what waits, and raises if any of it fails the task."""
    fatal = planner.fatal(request, node, held)
    for hold in held:
        if hold not in fatal:
            log.warning("%s", describe(node, hold))
    if fatal:
        raise GateError("\n".join(describe(node, hold) for hold in fatal))


def describe(node: Node, hold: gate.Hold) -> str:
    """A sentence that says which days are held, and why."""
    days = f" {node.batching.calendar.describe(hold.days)}" if node.role is Role.BATCHED else ""
    return f"{node.name}{days} is {'blocked' if hold.kind == 'blocked' else 'waiting'}: {hold.cause}."
