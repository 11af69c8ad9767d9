"""The plan and the status as plain data. These are the command line's JSON, and so public."""

from dataclasses import replace
from typing import Any

from metadag.execution import closed_days
from metadag.execution.calendar import snapshots
from metadag.execution.preview import Preview
from metadag.execution.run import Run
from metadag.execution.unreadable import TablesIfReadable
from metadag.periods import Calendar, Span, Spans
from metadag.planning import estimates
from metadag.planning import status as states
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role


def _days(calendar: Calendar, span: Span) -> dict[str, str]:
    first, last = calendar.first_and_last(span)
    return {"first": first, "last": last}


def _ranges(calendar: Calendar, days: Spans) -> list[dict[str, str]]:
    return [_days(calendar, span) for span in days]


def plan(run: Run) -> dict[str, Any]:
    """For each selected model, the batches that a run would build, and the days that it would hold or delete."""
    closed_days.check_run(run)
    preview, models = Preview(run), []
    drops = _drops(run, preview.state())
    for planned in preview.plans():
        node, calendar = planned.node, planned.node.batching.calendar
        held = [
            {**_days(calendar, span), "state": "blocked" if hold.kind == "blocked" else "waiting", "cause": hold.cause}
            for hold in planned.holds
            for span in hold.days
        ]
        batches = [{**_days(calendar, span), "reason": planned.reason(span)} for span in planned.batches]
        expires = _ranges(calendar, preview.expiring[node])
        cost = estimates.seconds(preview.state().history(node), planned.batches) if planned.batches else 0
        models.append(
            {"model": node.name, "batches": batches, "held": held, "expires": expires, "estimated_seconds": cost}
        )
    selected = [node.name for node in run.project.in_order(run.selected) if node.is_built]
    return {"models": models, "drops": drops, "selected": selected}


def _drops(run: Run, state: ProjectState) -> list[dict[str, Any]]:
    """The tables that a full refresh would drop. Only a batched model has days to count."""
    found = []
    for node in run.project.in_order(run.selected) if run.request.conf.full_refresh else ():
        is_table = node.role in (Role.BATCHED, Role.STORED) and node.resource != "snapshot"
        if is_table and node.may_full_refresh and not run.project.pause_of(node) and not run.is_unbuilt(node):
            ranges = states.status(state, node) if node.incrementality else None
            passed = Spans(days.span for days in ranges or () if days.state == "passed" and "expired" not in days.flags)
            if node.incrementality:
                passed |= state.days(node, lambda day: day.has_rows) - node.batching.range
            count = None if ranges is None else node.batching.calendar.count(passed)
            found.append({"model": node.name, "relation": node.table.sql, "passed_days": count})
    return found


def status(run: Run) -> dict[str, Any]:
    """For each selected model, its due days as ranges of one state."""
    run, tables = _if_readable(run)
    state, selected, models = Preview(run).state(), run.project.in_order(run.selected), []
    for node in filter(states.has_status, selected):
        calendar = run.project.calendar(node)
        ranges = [
            {**_days(calendar, days.span), "state": days.state, "flags": list(days.flags), "cause": days.cause}
            for days in states.status(state, node)
        ]
        never_tested = _ranges(calendar, states.never_tested(state, node))
        models.append({"model": node.name, "grain": calendar.grain, "ranges": ranges, "never_tested": never_tested})
        models[-1]["unfollowed"] = [other.name for other in run.project.unfollowed(node)] if node.incrementality else []
    failing = [
        {"model": node.name, "test": test.name, "label": run.project.label(test)}
        for node in selected
        if not states.has_status(node)
        for test in states.failed_tests(state, node)
    ]
    return {
        "models": models,
        "other_failures": failing,
        "paused": [{"model": node.name, "reason": node.paused} for node in selected if node.paused],
        "unread": [{"model": node.name, "cause": cause} for node, cause in tables.unread.items()],
    }


def found_in(report: dict[str, Any]) -> set[str]:
    """The states and flags that a status has. A closed day counts as neither missing nor stale, as it stays so."""
    found = {word for word, key in (("failed", "other_failures"), ("paused", "paused")) if report[key]}
    for days in (days for model in report["models"] for days in model["ranges"]):
        is_settled = "closed" in days["flags"] and days["state"] in ("missing", "stale")
        found.update(days["flags"], () if is_settled else [days["state"]])
    return found


def _if_readable(run: Run) -> tuple[Run, TablesIfReadable]:
    tables = TablesIfReadable(run.backend.tables, run.stored)
    return replace(run, backend=replace(run.backend, tables=tables)), tables


def page(run: Run) -> dict[str, Any]:
    """What the calendar page shows. Unlike the reports above, its form is private."""
    run, _ = _if_readable(run)
    state, nodes = Preview(run).state(), run.project.in_order(run.selected)

    def load(related: list[Node]) -> ProjectState:
        ids = frozenset(node.id for node in related)
        return state if ids <= run.selected else Preview(replace(run, selected=ids)).state()

    return {"project": run.project.name, "models": snapshots(state, nodes, load, run.project.nodes)}
