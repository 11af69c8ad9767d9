"""The plan and the status as plain data. These are the command line's JSON, and so public."""

from dataclasses import replace
from typing import Any

from metadag.execution.calendar import snapshots
from metadag.execution.preview import Preview
from metadag.execution.run import Run
from metadag.periods import Calendar, Span
from metadag.planning import status as states
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node


def _days(calendar: Calendar, span: Span) -> dict[str, str]:
    first, last = calendar.first_and_last(span)
    return {"first": first, "last": last}


def plan(run: Run) -> dict[str, Any]:
    """For each selected model, the batches that a run would build and the days that it would hold."""
    models = []
    for planned in Preview(run).plans():
        calendar = planned.node.batching.calendar
        held = [
            {**_days(calendar, span), "state": "blocked" if hold.kind == "blocked" else "waiting", "cause": hold.cause}
            for hold in planned.holds
            for span in hold.days
        ]
        batches = [{**_days(calendar, span), "reason": planned.reason(span)} for span in planned.batches]
        models.append({"model": planned.node.name, "batches": batches, "held": held})
    return {"models": models}


def status(run: Run) -> dict[str, Any]:
    """For each selected model, its due days as ranges of one state."""
    state, models = Preview(run).state(), []
    for node in filter(states.has_status, run.project.in_order(run.selected)):
        calendar = run.project.calendar(node)
        ranges = [
            {**_days(calendar, days.span), "state": days.state, "flags": list(days.flags), "cause": days.cause}
            for days in states.status(state, node)
        ]
        models.append({"model": node.name, "grain": calendar.grain, "ranges": ranges})
    others = [node for node in run.project.in_order(run.selected) if not states.has_status(node)]
    failing = [
        {"model": node.name, "test": test.name, "label": run.project.label(test)}
        for node in others
        for test in states.failed_tests(state, node)
    ]
    return {"models": models, "other_failures": failing}


def page(run: Run) -> dict[str, Any]:
    """What the calendar page shows. Unlike the reports above, its form is private."""
    state, nodes = Preview(run).state(), run.project.in_order(run.selected)

    def load(related: list[Node]) -> ProjectState:
        ids = frozenset(node.id for node in related)
        return state if ids <= run.selected else Preview(replace(run, selected=ids)).state()

    return {"project": run.project.name, "models": snapshots(state, nodes, load, run.project.nodes)}
