"""The days that have not passed within `due_within_hours`."""

from dataclasses import replace

from metadag.periods import HOUR, NO_DAYS, Spans
from metadag.planning import closing
from metadag.planning.request import Conf
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node


def overdue(state: ProjectState, node: Node) -> Spans:
    """The days of a batched model that should have passed by now. Nobody expects that of a paused model."""
    meta, request = node.batching, state.request
    if meta.due_within_hours is None or node.paused:
        return NO_DAYS
    then = request.present(meta.calendar) - meta.due_within_hours * HOUR
    earlier = ProjectState(state.project, {}, replace(request, conf=Conf(), asked_at=then, backfill=False))
    return (earlier.due(node) & state.due(node)) - (closing.closed(state, node) & state.missing(node))


def describe(node: Node) -> str:
    """Why a day is late."""
    return f"it has not passed within {node.batching.due_within_hours} hour(s) of becoming due"
