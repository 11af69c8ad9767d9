"""The relations beside a model's table in which its new rows are tested, and those that fail are kept."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from metadag.caching import digest
from metadag.periods import ALL_DAYS, NO_DAYS, Span, Spans
from metadag.planning import by_day
from metadag.planning.changes import Change, Search
from metadag.project.nodes import Assertion, Node, Relation
from metadag.warehouse.as_published import AsPublished, Column
from metadag.warehouse.columns import REAL_DAYS
from metadag.warehouse.runner import FailingRows, Outcome, Runner
from metadag.warehouse.session import Session
from metadag.warehouse.tables import Tables

_RELATIONS = ("next", "new", "withheld")
"""The view of the table as it would be, the table of new rows, and that of withheld ones."""


def _beside(session: Session, node: Node, what: str) -> Node:
    """The node, with one of those relations in place of its own."""
    table, suffix, most = node.table, f"__metadag_{what}", session.dialect.most_name_bytes
    name = table.identifier + suffix
    if most and len(name.encode()) > most:
        suffix = f"_{digest(table.identifier)[:8]}{suffix}"
        name = table.identifier.encode()[: most - len(suffix)].decode(errors="ignore") + suffix
    sql = session.dbt.quote(table.database, table.schema, name)
    return replace(node, relation=Relation(table.database, table.schema, name, sql))


class Staging:
    """Makes and removes those relations. The caller holds the model's lock."""

    def __init__(self, session: Session, runner: Runner) -> None:
        self._session, self._runner = session, runner

    def stage(self, node: Node, window: Span | None, recreate: bool, only_new: bool) -> "Staged":
        """Runs the model's pre-hooks and its SQL, and leaves its table alone. A table has no window.

        With `only_new`, tests will see none of the published rows.
        """
        return Staged(self._session, self._runner, node, window, recreate, only_new)

    def tidy(self, node: Node, withheld_days: Spans, done: Spans = NO_DAYS) -> None:
        """Leaves only the withheld rows, if any days are, and of those none on the `done` days."""
        session = self._session
        view, new, withheld = (_beside(session, node, what) for what in _RELATIONS)
        has_view, has_new, has_withheld = Tables(session).kinds([view, new, withheld])
        statements = [has_view and f"drop view {view.table.sql}", has_new and f"drop table {new.table.sql}"]
        if has_withheld and not withheld_days:
            statements.append(f"drop table {withheld.table.sql}")
        elif has_withheld and done and node.incrementality:
            column = Tables(session).column(withheld, node.date_column)
            statements.append(f"delete from {withheld.table.sql} where {column.within(done)}")
        for statement in filter(None, statements):
            session.forget(but_types=True)
            session.query(statement)

    def withheld_rows(
        self, node: Node, withheld_days: Spans, test: Assertion, days: Spans | None, now: int
    ) -> tuple[str, FailingRows]:
        """The table of withheld rows, and the test's query on these days of the model as it would be with them."""
        tables, withheld, rows = Tables(self._session), _beside(self._session, node, "withheld"), ""
        needs_others = node.incrementality and not by_day.is_row_by_row(self._session.project, test)
        if needs_others and tables.kinds([node]) == ["table"]:
            old, new = (sorted(tables.column_names(one)) for one in (node, withheld))
            columns = [Column(self._session.dialect.column(f'"{name}"'), "", False) for name in old]
            in_window = tables.column(node, node.date_column).within(withheld_days)
            merged = AsPublished(node, columns, columns, None, ())
            rows = merged.all_rows(withheld.table.sql, in_window) if old == new else ""
        return withheld.table.sql, self._runner.failing_rows(test, days, now, withheld, rows)


class Staged:
    """The new rows of one window, or of a table."""

    def __init__(
        self, session: Session, runner: Runner, node: Node, window: Span | None, recreate: bool, only_new: bool
    ) -> None:
        self._session, self._runner, self._node, self._only_new = session, runner, node, only_new
        self._view, self._new, self._withheld = (_beside(session, node, what) for what in _RELATIONS)
        own, has_withheld = Tables(session).kinds([node, self._withheld])
        adds = bool(window) and own == "table" and not recreate
        described = [*([node] if adds else ()), *([self._withheld] if has_withheld and window else ())]
        names = [one.table.identifier for one in (self._new, *described)] if described else []
        aside = {"stage_in": self._new.table.identifier, "describe": names}
        if window:
            runner.build_batch(node, window, recreate, lambda _: None, Search(), aside)
        else:
            runner.build(node, recreate, aside)
        found = session.dbt.staged()
        columns = {name: [Column(*column) for column in its] for name, its in found["columns"].items()}
        old, new, withheld = (columns.get(one.table.identifier, []) for one in (node, self._new, self._withheld))
        self._can_add_withheld = bool(withheld) and withheld == new
        self._merged = AsPublished(node, old, new, found["on_schema_change"], found["predicates"]) if adds else None
        # The days outside the window have batches of their own, unless the strategy writes to them.
        is_cut = (node.loads_all_at_first and not adds) or (node.microbatch and session.dialect.filters_microbatches)
        self._outside = ALL_DAYS - Spans([window]) if window and not is_cut else NO_DAYS
        if window and is_cut:
            self.keep_only(Spans([window]))
        dialect, staged = session.dialect, self._new.table.sql
        dialect.analyze(session.query, staged)
        may_look_up = self._merged is not None and self._merged.adds_rows_as_they_are and not only_new
        self._is_indexed = may_look_up and dialect.copy_indexes(session.query, node.table.sql, staged)

    def _within(self, days: Spans, with_outside: bool) -> str:
        if not self._node.incrementality:
            return "1 = 1"
        column = Tables(self._session).column(self._new, self._node.date_column)
        return column.within(days | self._outside, or_null=True) if with_outside else column.within(days)

    def _rows(self, days: Spans, with_outside: bool) -> str:
        return f"select * from {self._new.table.sql} where {self._within(days, with_outside)}"

    def keep_only(self, days: Spans) -> None:
        """Drops the rows of the window's other days."""
        self._session.query(f"delete from {self._new.table.sql} where not {self._within(days, with_outside=True)}")

    def count_rows(self, days: Spans) -> dict[int, int]:
        """How many the table would have on these days of the window, by the start of each that would have any."""
        table = self._new.table
        if self._merged and self._node.strategy.keys:
            table = replace(table, sql=f"({self._merged.all_rows(table.sql, '1 = 0')})")
        tables = Tables(self._session)
        return tables.count(table.sql, tables.column(self._new, self._node.date_column), days)

    def test(
        self, days: Spans, tests: Mapping[Assertion, bool], now: int, unstored: Collection[Assertion]
    ) -> tuple[dict[str, Outcome], Spans]:
        """Tests the table as it would be with the rows that are left, which are those of these days.

        A test that maps to True is narrowed to the days that would be written, which are returned too.
        """
        node, session, tables, staged = self._node, self._session, Tables(self._session), self._new.table.sql
        new = shown = self._merged.new_rows(staged) if self._merged else f"select * from {staged}"
        if self._merged and not self._only_new:
            shown = self._merged.all_rows(staged, tables.column(node, node.date_column).within(days), self._is_indexed)
        self._drop_view()
        session.query(f"create view {self._view.table.sql} as {shown}")
        if node.incrementality:
            column = tables.column(self._view, node.date_column)
            others = column.within(REAL_DAYS - days)
            found = session.query(f"select distinct {column.bucket} from ({new}) as written where {others}")
            days |= Spans(column.span_of(bucket) for (bucket,) in found)
        windows = {test: days if is_narrowed else None for test, is_narrowed in tests.items()}
        return self._runner.test(windows, dict.fromkeys(tests, now), unstored, self._view), days

    def _drop_view(self) -> None:
        self._session.query(f"drop view if exists {self._view.table.sql}")

    def withhold(self, days: Spans, left: Spans) -> None:
        """Moves the rows of these days to where they can be queried, and drops any others that are not `left`."""
        withheld, rows, query = self._withheld.table.sql, self._rows(days, with_outside=not left), self._session.query
        if self._can_add_withheld:
            column = Tables(self._session).column(self._withheld, self._node.date_column)
            query(f"delete from {withheld} where {column.within(days)}")
            query(f"insert into {withheld} {rows}")
        else:
            query(f"drop table if exists {withheld}")
            query(f"create table {withheld} as {rows}")
        self._can_add_withheld = True
        self._session.forget()
        if left:
            self.keep_only(left)

    def publish(self, full_refresh: bool) -> None:
        """Has dbt build a table from the rows."""
        self._drop_view()
        self._runner.build(self._node, full_refresh, {"publish": self._rows(ALL_DAYS, True), "is_last": True})

    def publish_days(
        self, passed: Spans, span: Span, recreate: bool, notice: Callable[[Change], None], search: Search
    ) -> None:
        """Has dbt write one span of the passed days. Rows outside the window go with the first."""
        if is_first := span == passed.items[0]:
            # It would keep dbt from changing the table's columns.
            self._drop_view()
        aside = {"publish": self._rows(Spans([span]), is_first), "is_last": span == passed.items[-1]}
        self._runner.build_batch(self._node, span, recreate, notice, search, aside)
