"""The SQL that narrows a test to some days, without hiding a row that may have changed."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from metadag.errors import InputError
from metadag.periods import ALL_DAYS, Spans
from metadag.project.nodes import Assertion, Node
from metadag.project.strategy import is_same_column
from metadag.warehouse.columns import TimeColumn
from metadag.warehouse.session import Session
from metadag.warehouse.tables import Tables


class Columns(NamedTuple):
    """The two columns that may give a tested row its day."""

    tested: TimeColumn
    """testing.date_column, or its default."""
    written: TimeColumn | None
    """The one by which writes are recorded. None if the relation does not have it."""


def columns_of(session: Session, node: Node) -> Columns:
    """Raises InputError if the relation lacks testing.date_column."""
    tables, name = Tables(session), node.testing.date_column or node.date_column
    tested = tables.column(node, name, "testing.date_column")
    written = session.project.day_column(node)
    if not session.project.shown_origins(node) or (written and is_same_column(written, name)):
        return Columns(tested, tested)
    with suppress(InputError):
        return Columns(tested, tables.column(node, written) if written else None)
    return Columns(tested, None)


@dataclass(frozen=True)
class WindowFilter:
    """A test's `where` for some days."""

    sql: str
    column: TimeColumn
    """The column by which a failure is pinned to days."""
    seen: Spans
    """The days, by that column, of the rows that `sql` lets through."""
    has_two_columns: bool = False

    @classmethod
    def of(cls, test: Assertion, columns: Columns, days: Spans) -> "WindowFilter":
        tested, written = columns
        if written is tested:
            return cls(tested.within(days, or_null=True), tested, days)
        # Where the key holds testing.date_column, unique_key_meta compares only the rows that the filter gives it.
        if written is None or test.generic == "unique_key_meta":
            column = written or tested
            return cls(column.within(ALL_DAYS, or_null=True), column, ALL_DAYS)
        return cls(
            f"({written.within(days, or_null=True)} or {tested.within(days, or_null=True)})", written, ALL_DAYS, True
        )

    def is_on(self, column: str) -> bool:
        """Whether it reads only this column, so that rows with the same value there pass or fail it together."""
        return not self.has_two_columns and is_same_column(column, self.column.name)
