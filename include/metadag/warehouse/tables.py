"""Looking at the rows of models and sources."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from metadag.errors import InputError, WarehouseError
from metadag.periods import ALWAYS, Calendar, Spans
from metadag.project.nodes import Node
from metadag.warehouse.columns import TimeColumn, time_type
from metadag.warehouse.session import Session

# Rows may be committed this long after the time in their loaded_at column and still be noticed.
OVERLAP = timedelta(days=1)
# Placeholders such as 0001-01-01 and 9999-12-31 are no days, and calendar arithmetic overflows on them.
_REAL_DAYS = Spans([(int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1899, 2901))])


class Tables:
    def __init__(self, session: Session) -> None:
        self._session = session

    def kinds(self, nodes: list[Node]) -> list[str | None]:
        return self._session.kinds([node.table for node in nodes])

    def column(self, node: Node, name: str, key: str = "incrementality.date_column") -> TimeColumn:
        mend = f"Set meta.{key} in {node.file} to a date or timestamp column."
        try:
            reported = self._session.dbt.call("column_type", f"select {name} from {node.table.sql} where 1 = 0")
        except WarehouseError as error:
            raise WarehouseError(f"Cannot read the column {name} of {node.name}. {mend}\n{error}") from None
        if not (kind := time_type(reported)):
            raise InputError(f"The column {name} of {node.name} has the type {reported.lower()}. {mend}")
        return TimeColumn(name, kind, self._session.project.calendar(node))

    def count_rows(self, node: Node, days: Spans = ALWAYS) -> dict[int, int]:
        """By the start of each unit that has any."""
        column = self.column(node, node.date_column)
        within = column.within(days & _REAL_DAYS)
        sql = f"select {column.bucket}, count(*) from {node.table.sql} where {within} group by 1"
        counts: Counter[int] = Counter()
        for bucket, rows in self._session.query(sql):
            counts[column.unit_of(bucket)] += rows
        return counts

    def has_rows(self, node: Node, days: Spans) -> bool:
        within = self.column(node, node.date_column).within(days & _REAL_DAYS)
        return bool(self._session.query(f"select 1 from {node.table.sql} where {within} limit 1"))

    def look(self, source: Node, last: Mapping[str, Any] | None, clock: int) -> tuple[dict[str, Any], Spans]:
        """What to remember for the next look, and the days that have gained rows since the last.

        A look keeps the newest load time, and for each day how many rows were loaded within OVERLAP of it. A row that
        is committed late changes that count.
        """
        assert source.watch
        column = self.column(source, source.date_column)
        loaded = self.column(source, source.watch.loaded_at_column, "incrementality.loaded_at_column")
        # One row with a load time far ahead must not hide all that follow. No zone is more than 14 hours ahead.
        latest = loaded.literal(datetime.fromtimestamp(clock, UTC) + timedelta(hours=14))
        table = source.table.sql
        mark = self._session.query(f"select max({loaded.name}) from {table} where {loaded.name} <= {latest}")[0][0]
        # Rows without a credible load time can only be counted.
        untimed = f"({loaded.name} is null or {loaded.name} > {latest}) and {column.within(_REAL_DAYS)}"
        counted = self._session.query(f"select {column.bucket}, count(*) from {table} where {untimed} group by 1")
        changed = [bucket for bucket, rows in counted if last and rows != last.get("untimed", {}).get(bucket)]

        def after(text: str | None, margin: timedelta = timedelta()) -> str:
            # With the bound itself, or a column of dates would overlap by nothing.
            operator = ">=" if margin else ">"
            return (
                f"{loaded.name} {operator} {loaded.literal(datetime.fromisoformat(text) - margin)}" if text else "1 = 1"
            )

        before = last["mark"] if last else mark
        tests = (after(mark, OVERLAP), after(before, OVERLAP), after(before))
        sql = (
            f"select {column.bucket}, {', '.join(f'count(case when {test} then 1 end)' for test in tests)} "
            f"from {table} where ({tests[0]} or {tests[1]}) and not {after(mark)} and {column.within(_REAL_DAYS)} "
            "group by 1"
        )
        rows = self._session.query(sql) if mark else []
        changed += [bucket for bucket, _, then, new in rows if last and (new or then != last["tail"].get(bucket, 0))]
        calendar = Calendar("day", column.calendar.timezone) if column.type == "date" else column.calendar
        days = Spans((start, calendar.shift(start, 1)) for start in map(column.unit_of, changed))
        tail = {bucket: now for bucket, now, _, _ in rows if now}
        return {"mark": mark, "tail": tail, "untimed": dict(map(tuple, counted))}, days
