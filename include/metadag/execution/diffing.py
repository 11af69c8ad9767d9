"""`metadag diff` as plain data. It is the command's JSON, and so public. Nothing here writes to the warehouse."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from metadag.errors import InputError, WarehouseError
from metadag.execution.run import Run
from metadag.periods import Span, Spans
from metadag.planning import code
from metadag.planning.state import ProjectState, before
from metadag.project.graph import Project
from metadag.project.nodes import Node, Relation, Role
from metadag.warehouse.comparing import Comparison, Difference, Side
from metadag.warehouse.runner import Options, Runner
from metadag.warehouse.session import Session
from metadag.warehouse.tables import Tables

_NEWEST_DAYS = 7
_MOST_EXAMPLES = 5
_ONLY_SETTINGS = re.compile(r"(\s*set\s[^;]+(;|\Z))+\s*", re.IGNORECASE)


def diff(session: Session, run: Run, nodes: list[Node]) -> dict[str, Any]:
    """What the working tree would change in these models, as the run's project has them published."""
    report: dict[str, Any] = {"days": [], "models": []}
    for node in nodes:
        days, model = _Diff(session, run, node).report()
        report["days"] += days
        report["models"].append(model)
    return report


def has_differences(report: dict[str, Any]) -> bool:
    """Whether any row or column differs."""
    return bool(report["days"] or any(model["new_columns"] or model["dropped_columns"] for model in report["models"]))


def can_compare(node: Node) -> bool:
    """Whether it is a model in SQL that a query gives all of, or all of a day."""
    is_whole = node.incrementality or not node.accumulates
    return node.resource == "model" and node.is_built and bool(is_whole) and not node.is_python


class _Diff:
    """Compares one model's SQL in the working tree with its published table."""

    def __init__(self, session: Session, run: Run, node: Node) -> None:
        self._session, self._tables, self._node, project = session, Tables(session), node, run.project
        above = [
            n for n in project.ancestors(node, lambda other: other.role is not Role.BATCHED) if not n.incrementality
        ]
        self._state: ProjectState = run.state(node, *above)
        changed = [other for other in project.in_order(code.not_deployed(self._state, above)) if other.is_built]
        self._inlined = [other for other in changed if can_compare(other)]
        self._notes = [
            f"{other.name} has changed too, but is read as it is published."
            for other in changed
            if not can_compare(other)
        ]
        self._header = node.sql_header if _ONLY_SETTINGS.fullmatch(node.sql_header or "") else None
        if node.sql_header and not self._header:
            self._notes.append("Its sql_header was not run, since it may write.")
        self._pii = node.pii_fields.union(run.stored(node).traits.pii_fields)
        # PII that the model does not name itself may stand under any name.
        self._hides_all = any(
            other.pii_fields - node.pii_fields or (other.has_pii and not other.pii_fields)
            for other in (node, *project.ancestors(node))
        )
        published = run.former_table(node, run.stored(node)) or node
        self._published = None if run.is_unbuilt(published) else published
        self._old_columns = self._tables.column_names(published) if self._published else []
        self._new_columns: list[str] = []
        self._key: list[str] = []

    def report(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Its entries in `days`, and that in `models`."""
        days, examples = [], list[dict[str, Any]]()
        windows = list(self._windows())
        for span, found in sorted(
            (its for window in windows for its in self._compare(window)), key=lambda its: its[0] or (0, 0)
        ):
            place = self._place(span)
            days.append(place | {key: getattr(found, key) for key in ("added", "removed", "changed", "columns")})
            examples += [{"first": place["first"], **example} for example in found.examples]
        # One of each kind and column says more than five of one.
        varied = {(example["kind"], example.get("column")): example for example in reversed(examples)}
        old, new = ({name.lower() for name in names} for names in (self._old_columns, self._new_columns))
        return days, self._place(windows[0] and windows[-1] and (windows[0][0], windows[-1][1])) | {
            "is_built": bool(self._published),
            "key": self._key,
            "new_columns": [name for name in self._new_columns if old and name.lower() not in old],
            "dropped_columns": [name for name in self._old_columns if name.lower() not in new],
            "examples": list(reversed(varied.values()))[:_MOST_EXAMPLES],
            "notes": self._notes + (["No values are shown, since they may hold PII."] if self._hides_all else []),
        }

    def _place(self, span: Span | None) -> dict[str, Any]:
        first, last = self._node.batching.calendar.first_and_last(span) if span else (None, None)
        return {"model": self._node.name, "first": first, "last": last}

    def _windows(self) -> Iterator[Span | None]:
        """The batches that would build the days to compare. A model without batches is compared whole."""
        node, state = self._node, self._state
        if not (meta := node.incrementality):
            yield None
            return
        days = due = state.due(node)
        if state.request.conf.has_dates:
            days &= state.request.conf.days(meta.calendar)
        elif due:
            end = ((state.built(node) & due) or due).end
            days = (due & before(end)) - before(meta.calendar.floor(meta.calendar.add_days(end, -_NEWEST_DAYS)))
        if not days:
            raise InputError(
                f"{node.name} has no such day to compare. Due are: {meta.calendar.describe(due) or 'none yet'}."
            )
        yield from meta.calendar.batches(days, meta.days_max)

    def _compare(self, window: Span | None) -> Iterator[tuple[Span | None, Difference]]:
        node, session = self._node, self._session
        sql = Runner(session, Options()).compile(node, window, self._inlined)
        rows = replace(node, relation=Relation(None, "", "", f"(\n{sql}\n) as metadag_new"))
        try:
            if self._header:
                session.query(self._header)
            self._new_columns = self._tables.column_names(rows)
            known = {name.lower() for name in self._new_columns}
            names = [*self._new_columns, *(name for name in self._old_columns if name.lower() not in known)]
            volatile = {name.strip('"`').lower() for name in node.volatile_columns}
            columns = [name for name in names if name.lower() not in volatile]
            self._key = _key(self._state.project, node, columns)
            comparison = Comparison(session, columns, self._key, [] if self._hides_all else self._shown(columns))
            old = self._side(self._published, self._old_columns, window) if self._published else None
            for found in comparison.run(self._side(rows, self._new_columns, window), old):
                yield window and self._tables.column(rows, node.date_column).span_of(found.day), found
        except WarehouseError as error:
            # An error that arises once rows are read may quote one.
            is_hidden = self._new_columns and (self._pii or self._hides_all)
            cause = "The warehouse's error is not shown, since it may quote PII." if is_hidden else error
            hint = "" if self._new_columns else " It cannot use what its hooks or its sql_header make."
            raise WarehouseError(f"The SQL of {node.name} could not be compared.{hint} {cause}") from None

    def _shown(self, columns: list[str]) -> list[str]:
        """Those that no node names as PII and it never has. A dropped one may have been PII under its old name."""
        hidden = self._pii.union(*(other.pii_fields for other in self._state.project.nodes.values()))
        return [name for name in columns if name in self._new_columns and name.lower() not in hidden]

    def _side(self, node: Node, columns: list[str], window: Span | None) -> Side:
        if not window:
            return Side(node.table.sql, columns, "0")
        column, days = self._tables.column(node, node.date_column), Spans([window])
        return Side(f"{node.table.sql} where {column.within(days)}", columns, column.unit(days))


def _key(project: Project, node: Node, columns: list[str]) -> list[str]:
    """Its unique_key, or else a column that is tested to be unique."""
    by_name = {name.lower(): name for name in columns}
    tested = [(test.column or "",) for test in project.tests_of(node) if test.generic == "unique" and not test.where]
    for key in (node.unique_key, *tested):
        if key and all(found := [by_name.get(name.strip('"`').lower(), "") for name in key]):
            return found
    return []
