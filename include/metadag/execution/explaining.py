"""`metadag why` as plain data. It is the command's JSON, and so public. Nothing here writes to the warehouse."""

import re
from dataclasses import replace
from typing import Any

from metadag.errors import InputError, WarehouseError
from metadag.execution.preview import Preview
from metadag.execution.run import Run
from metadag.periods import ALL_DAYS, Spans
from metadag.planning import assertions, scope, status, withheld
from metadag.planning.causes import Cause, counts, first_causes, held_behind, is_closed, note, on_days
from metadag.planning.state import ProjectState
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Kind, Node


def why(run: Run, node: Node, days: Spans, most_rows: int) -> dict[str, Any]:
    """The first causes of those of the node's days that have not passed, one for each range of days."""
    project = run.project
    above = [*project.ancestors(node), node]
    # A test of two nodes holds the readers of both.
    above += scope.tested_with(project, above)
    related = {other.id for top in above for other in (top, *project.descendants(top, lambda _: True))}
    state, reports = Preview(replace(run, selected=frozenset(related))).state(), []
    if node.incrementality and not days & (state.due(node) | state.built(node)) and days != ALL_DAYS:
        due = node.batching.calendar.describe(state.due(node)) or "none yet"
        raise InputError(f"That day of {node.name} is not due. Choose among those that are ({due}).")
    for found in first_causes(state, node, days):
        for cause in (on_days(found, Spans([span])) for span in found.days):
            behind = held_behind(state, cause, related)
            report = _place(project, cause.node, cause.days) | {
                "state": cause.state,
                "test": cause.test and project.label(cause.test),
                "failing_rows": None,
                "query": None,
                "sample": [],
                "holds": [_place(project, held, Spans([span])) for held, its in behind for span in its],
                "withheld": [_place(project, cause.node, Spans([span])) for span in cause.withheld],
                "withheld_in": None,
                "note": _note(state, cause),
                "flags": _flags(state, cause),
            }
            if cause.test and cause.state == "failed":
                report |= _failure(run, state, cause, cause.test, most_rows)
            reports.append(report)
    return {"causes": reports, "notes": _notes(state, node, days)}


def _place(project: Project, node: Node, days: Spans) -> dict[str, Any]:
    first, last = (None, None) if days == ALL_DAYS else project.calendar(node).first_and_last(days.items[0])
    return {"model": node.name, "first": first, "last": last}


def _note(state: ProjectState, cause: Cause) -> str | None:
    if cause.test and assertions.could_not_run(state, cause.test):
        return "the test could not run when it was last tried, and its task's log has the error"
    return note(state, cause)


def _flags(state: ProjectState, cause: Cause) -> list[str]:
    return [cause.kind] if cause.kind else ["closed"] if is_closed(state, cause) else []


def _notes(state: ProjectState, node: Node, days: Spans) -> list[dict[str, Any]]:
    """Why days of the node itself are late, closed or expired."""
    ranges = status.status(state, node) if node.incrementality else []
    flags = {flag: Spans(its.span for its in ranges if flag in its.flags) & days for flag in status.FLAGS}
    found = status.notes(state, node, flags) if ranges else ()
    return [
        _place(state.project, node, Spans([span])) | {"flag": flag, "note": text}
        for flag, text, its in found
        for span in its
    ]


def _failure(run: Run, state: ProjectState, cause: Cause, test: Assertion, most_rows: int) -> dict[str, Any]:
    if test.kind is Kind.SOURCE_FRESHNESS:
        return {}
    now = state.request.now(state.project.calendar(cause.node))
    found: dict[str, Any] = {"failing_rows": sum(counts(state, cause).values()) or None}
    try:
        days = None if cause.days == ALL_DAYS else cause.days
        if cause.withheld:
            node = cause.node
            found["withheld_in"], query = run.backend.staging.withheld_rows(
                node, withheld.recorded(state, node), test, days, now
            )
        else:
            query = run.backend.dbt.failing_rows(test, days, now)
        found["query"] = query.sql
        if most_rows and _may_show_rows(state.project, test, query.sql):
            found["sample"] = _without_pii(state.project, query.first(most_rows))
        elif most_rows:
            found["note"] = "its rows are not shown, since they may hold PII"
    except (WarehouseError, InputError) as error:
        found["note"] = f"its rows cannot be shown now: {' '.join(str(error).split())}"
    return found


def _may_show_rows(project: Project, test: Assertion, query: str) -> bool:
    """Whether no PII can stand in the query's result under another name than the one that is declared."""
    parents = project.in_order(test.parents)
    if not (fields := {field for node in (*parents, *project.ancestors_of(parents)) for field in node.pii_fields}):
        return True
    if not test.generic or not all(node.pii_fields and node.relation for node in parents):
        return False
    is_named = any(re.search(rf"(?<!\w){re.escape(field)}(?!\w)", query, re.IGNORECASE) for field in fields)
    return test.generic == "not_null" or not is_named


def _without_pii(project: Project, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the columns that any node names as PII."""
    hidden = {field for node in project.nodes.values() for field in node.pii_fields}
    return [{name: value for name, value in row.items() if name.lower() not in hidden} for row in rows]
