"""The SQL for a table's rows as they would be once dbt had written some new ones by the model's strategy."""

from collections.abc import Sequence
from typing import NamedTuple

from metadag.errors import InputError
from metadag.project.nodes import Node

# The names that dbt gives the two sides, and that `incremental_predicates` may use.
_OLD, _NEW = "DBT_INTERNAL_DEST", "DBT_INTERNAL_SOURCE"


class Column(NamedTuple):
    """One column of a relation."""

    sql: str
    type: str
    is_text: bool

    def cast(self, value: str, to: "Column") -> str:
        """A value of this column as the other would hold it. dbt widens a text column before it writes."""
        return value if self.type == to.type or (self.is_text and to.is_text) else f"cast({value} as {to.type})"


class AsPublished:
    """For a batched model whose table exists."""

    def __init__(
        self, node: Node, old: list[Column], new: list[Column], on_schema_change: str | None, predicates: Sequence[str]
    ) -> None:
        """Raises InputError if dbt could not write the new columns to the old."""
        self._node, self._predicates = node, [f"({predicate})" for predicate in predicates]
        self._old, self._new = ({column.sql.lower(): column for column in side} for side in (old, new))
        modes = {"sync_all_columns": self._new, "append_new_columns": self._new | self._old}
        self._columns = modes.get(on_schema_change or "", self._old)
        lacking = self._old.keys() - self._new.keys()
        differing = lacking or (self._new.keys() - self._old.keys() if on_schema_change == "fail" else ())
        if on_schema_change not in modes and differing:
            raise InputError(
                f"{node.name} ({node.file}): its SQL and its table differ in the column {min(differing)}. "
                "Set on_schema_change to append_new_columns or sync_all_columns, or run with the conf full_refresh."
            )

    @property
    def adds_rows_as_they_are(self) -> bool:
        """Whether no value of a new row is cast, or taken from the row that it replaces."""
        return self._old == self._new and not (self._node.strategy.updated or self._node.strategy.spared)

    def new_rows(self, staged: str) -> str:
        """The rows of the table `staged`, as the table would hold them."""
        strategy, values, joins = self._node.strategy, [], False
        for name, column in self._columns.items():
            value = self._value(_NEW, self._new, name)
            if strategy.merges and name in self._old and not (name in self._new and strategy.updates(column.sql)):
                kept = self._value(_OLD, self._old, name)
                value = f"case when {_OLD}.{strategy.keys[0]} is null then {value} else {kept} end"
                joins = True
            values.append(f"{value} as {column.sql}")
        matched = f" left join {self._node.table.sql} as {_OLD} on {self._match()}" if joins else ""
        return f"select {', '.join(values)} from {staged} as {_NEW}{matched}"

    def all_rows(self, staged: str, in_window: str, is_indexed: bool = False) -> str:
        """With the old rows that they do not replace. A strategy without a key replaces those `in_window`."""
        names, keys = ", ".join(column.sql for column in self._columns.values()), self._node.strategy.keys
        old = ", ".join(
            f"{self._value(_OLD, self._old, name)} as {column.sql}" for name, column in self._columns.items()
        )
        # Postgres looks keys up through a union only if its sides have no filter. Unless the new rows are few and
        # indexed, that takes far longer than one pass, to which a filter keeps it.
        fence = "" if is_indexed else " where 1 = 1"
        both = (
            f"select {old}, true as metadag_is_old from {self._node.table.sql} as {_OLD}{fence} union all "
            f"select {names}, false from ({self.new_rows(staged)}) as new_rows"
        )
        if not keys:
            replaced = f"(metadag_is_old and coalesce({in_window}, false))"
        elif self._node.strategy.merges:
            replaced = f"exists (select 1 from {staged} as {_NEW} where metadag_is_old and {self._match()})"
        else:
            # Under delete+insert a key may be an expression, and a bare name in a predicate means the table's column.
            new_keys = ", ".join(f"{key} as metadag_key_{at}" for at, key in enumerate(keys))
            terms = ["metadag_is_old", *(f"metadag_key_{at} = {key}" for at, key in enumerate(keys)), *self._predicates]
            replaced = (
                f"exists (select 1 from (select {new_keys} from {staged} as {_NEW}) as k where {' and '.join(terms)})"
            )
        return f"select {names} from ({both}) as {_OLD} where not {replaced}"

    def _match(self) -> str:
        return " and ".join([*(f"{_NEW}.{key} = {_OLD}.{key}" for key in self._node.strategy.keys), *self._predicates])

    def _value(self, alias: str, side: dict[str, Column], name: str) -> str:
        column = self._columns[name]
        return side[name].cast(f"{alias}.{side[name].sql}", column) if name in side else f"cast(null as {column.type})"
