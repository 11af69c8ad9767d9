"""The ledger table. docs/ledger.md describes its format."""

import json
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from metadag.errors import InputError, WarehouseError
from metadag.ledger.checkpoints import (
    Checkpoint,
    Summary,
    checkpoint,
    events_between_checkpoints,
    pack,
    read_checkpoint,
    unpack,
)
from metadag.ledger.events import Announced, Event, Loaded, Stamp, Tested, read_event, write_event
from metadag.ledger.history import History
from metadag.project.nodes import Relation
from metadag.warehouse.locks import SCHEMAS, locked
from metadag.warehouse.session import Session

FORMAT = 1
MOST_CELL_CHARACTERS = 100_000
_KEYS_PER_QUERY = 100
_COLUMNS = "relation, seq, event, run_id, recorded_at, detail"
_IN_PARTS = '{"parts": '
Row = list[Any]


class Ledger:
    """Reads each relation from its newest checkpoint on, so the cost does not grow with the table."""

    def __init__(self, session: Session, relation: Relation | None = None) -> None:
        """By default the session's own."""
        self._session = session
        self._relation = relation or session.ledger_relation
        self._table = self._relation.sql
        self._placeholder = session.dbt.placeholder()
        self._histories: dict[str, History] = {}
        self._checkpoints: dict[str, int] = {}
        self._current: set[str] = set()
        self._exists = self._is_absent = False

    def forget(self) -> None:
        """Makes the next reads see what others have written meanwhile."""
        self._current.clear()
        self._is_absent = False

    def hand_over(self) -> None:
        """Lets the caller keep and change the histories that it has read. Later reads load new ones."""
        self._histories = {}
        self.forget()

    def read(self, keys: Iterable[str]) -> dict[str, History]:
        """The history of each relation. Raises InputError if the ledger has a newer format."""
        keys = list(keys)
        wanted = sorted(set(keys) - self._current)
        for offset in range(0, len(wanted), _KEYS_PER_QUERY):
            self._load(wanted[offset : offset + _KEYS_PER_QUERY])
        self._current.update(wanted)
        return {key: self._histories[key] for key in keys}

    def batched_keys(self) -> set[str]:
        """Those of all relations that may have recorded days. It reads the whole table."""
        sql = f"select distinct relation from {self._table} where event in ('built', 'adopted')"
        return set() if self._is_missing() else {key for (key,) in self._session.query(sql)}

    def append(self, key: str, events: list[Event], stamp: Stamp) -> None:
        """All of the events or none."""
        if not events:
            return
        if not self._session.dialect.has_locks:
            self._current.discard(key)
        while not self._try_append(key, events, stamp):
            pass

    def _try_append(self, key: str, events: list[Event], stamp: Stamp) -> bool:
        """False if somebody else has appended to the relation since it was read."""
        history, dialect = self.read([key])[key], self._session.dialect
        if not self._exists:
            self._create()
            return False
        if history.refusal:
            raise InputError(f"Nothing was recorded: {history.refusal}.")
        # Dropped until the insert has succeeded, so that a failure leaves nothing believed that was not stored.
        del self._histories[key]
        self._current.discard(key)
        head, rows = history.head, []
        for event in events:
            history.apply(event, stamp)
            rows.append(self._row(key, history.head, event, stamp))
        is_due = history.head - self._checkpoints.get(key, 0) >= events_between_checkpoints(len(history.days))
        # Without locks, a batch's checkpoint could leave out what another batch is appending.
        is_alone = dialect.has_locks or dialect.is_embedded
        if is_due and (is_alone or isinstance(events[0], Tested | Announced | Loaded) or history.build):
            history.head = self._checkpoints[key] = history.head + 1
            rows.append(self._row(key, history.head, checkpoint(history), stamp))
        insert, values = f"insert into {self._table} (format_version, {_COLUMNS})", self._values(len(rows))
        bindings = [value for row in rows for value in row]
        if lock := dialect.lock_until_commit(f"the ledger of {key}"):
            newer = f"select 1 from {self._table} where relation = {self._placeholder} and seq > {head}"
            sql = f"{lock}; {insert} select * from ({values}) as events where not exists ({newer}) returning 1"
            if not self._session.query(sql, [*bindings, key]):
                return False
        else:
            self._session.query(f"{insert} {values}", bindings)
        self._histories[key] = history
        self._current.add(key)
        return True

    def _values(self, rows: int) -> str:
        row = f"({FORMAT}, ?, ?, ?, ?, cast(? as timestamp), ?)".replace("?", self._placeholder)
        return "values " + ", ".join([row] * rows)

    def _row(self, key: str, seq: int, event: Event, stamp: Stamp) -> Row:
        """A detail too long for a cell is stored first, in parts. They mean nothing until the row names them."""
        at, detail = datetime.fromtimestamp(stamp.at, UTC).strftime("%Y-%m-%d %H:%M:%S"), write_event(event)
        if len(detail) > MOST_CELL_CHARACTERS:
            name, packed, size = f"parts:{key}:{uuid.uuid4().hex}", pack(detail), MOST_CELL_CHARACTERS - 2
            for number, offset in enumerate(range(0, len(packed), size), start=1):
                part = [name, number, "part", stamp.run, at, json.dumps(packed[offset : offset + size])]
                self._session.query(f"insert into {self._table} (format_version, {_COLUMNS}) {self._values(1)}", part)
            detail = f"{_IN_PARTS}{json.dumps(name)}}}"
        return [key, seq, event.kind, stamp.run, at, detail]

    def _join_parts(self, detail: str) -> str:
        if not str(detail).startswith(_IN_PARTS):
            return detail
        sql = f"select detail from {self._table} where relation = {self._placeholder} order by seq"
        return unpack("".join(json.loads(part) for (part,) in self._session.query(sql, [json.loads(detail)["parts"]])))

    def _load(self, keys: list[str]) -> None:
        heads = {key: self._histories[key].head for key in keys if key in self._histories and self._histories[key].head}
        unread = [key for key in keys if key not in heads]
        rows = [] if self._is_absent else self._fetch(heads, unread)
        for key in unread:
            self._histories[key], self._checkpoints[key] = History(), 0
        for key, seq, kind, run, at, detail in rows:
            history = self._histories[key]
            try:
                # A summary holds less than the events before it, so it serves only as the place to start.
                if kind == Checkpoint.kind or (kind == Summary.kind and not history.head and not history.refusal):
                    self._histories[key] = read_checkpoint(kind, seq, self._join_parts(detail))
                    self._checkpoints[key] = seq if kind == Checkpoint.kind else 0
                elif not history.refusal:
                    history.head = seq - 1
                    instant = int(datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp())
                    history.apply(read_event(kind, self._join_parts(detail)), Stamp(run, instant))
            except (ValueError, TypeError):
                self._histories[key] = History(refusal=self._damage(key, seq, kind, has_time=at is not None))

    def _fetch(self, heads: dict[str, int], unread: list[str]) -> list[Row]:
        """In one statement: the rows after each head, those of unread relations, and at first the ledger's format."""
        session, table, mark = self._session, self._table, self._placeholder
        newer = " or ".join([f"(relation = {mark} and seq > {mark})"] * len(heads))
        parts = [f"select {_COLUMNS} from {table} where {newer}"] if heads else []
        if unread:
            parts.append(f"select {_COLUMNS} from {session.dialect.ledger_tails(table, [mark] * len(unread))}")
        parts += [] if self._exists else [f"select null, max(format_version), null, null, null, null from {table}"]
        sql = " union all ".join(parts) + " order by seq, recorded_at"
        bindings = [*(value for pair in heads.items() for value in pair), *unread]
        # Where a failed statement does no harm, nobody has to ask first whether the table is there.
        if not self._exists and not session.dialect.runs_directly and self._is_missing():
            return []
        try:
            rows = session.query(sql, bindings)
        except WarehouseError:
            if self._exists:
                raise
            if self._is_missing():
                return []
            # Another task may have created it just now. If not, this raises the same error.
            rows = session.query(sql, bindings)
        if (stored := max((row[1] or FORMAT for row in rows if row[0] is None), default=FORMAT)) > FORMAT:
            raise InputError(
                f"The ledger {table} has format {stored}, and this metadag reads up to {FORMAT}. "
                "It was left untouched. Upgrade metadag."
            )
        self._exists = True
        return [row for row in rows if row[0] is not None]

    def _is_missing(self) -> bool:
        self._session.forget()
        self._is_absent = not self._session.kinds([self._relation])[0]
        return self._is_absent

    def _damage(self, key: str, seq: int, kind: str, has_time: bool) -> str:
        """Names a row that cannot be read, and a mend that passes no day unseen."""
        relation = "relation = '{}'".format(key.replace("'", "''"))
        row = f"the row of {key} with seq {seq} in the ledger {self._table}"
        if kind in (Checkpoint.kind, Summary.kind):
            mend = f"delete from {self._table} where {relation} and seq = {seq}"
            return f"{row} cannot be read. It only sums up the rows before it, so remove it: `{mend}`"
        if not has_time:
            mend = f"update {self._table} set recorded_at = localtimestamp where {relation} and seq = {seq}"
            return f"{row} has no recorded_at. Give it one: `{mend}`"
        return (
            f"{row} has a detail that cannot be read. Restore that row from a backup. Or remove the relation's whole "
            f"record, never the one row: `delete from {self._table} where {relation}`. Its table is then adopted as it "
            "is, and what reads it is built again"
        )

    def _create(self) -> None:
        session, table = self._session, self._table
        with locked(session, [SCHEMAS]):
            if self._is_missing():
                session.dbt.create_schema(self._relation.database, self._relation.schema)
                text = session.dialect.text_type
                statements = [
                    f"create table if not exists {table} (format_version integer, relation {text}, seq bigint, "
                    f"event {text}, run_id {text}, recorded_at timestamp, detail {text})",
                    *(index.replace("{table}", table) for index in session.dialect.ledger_indexes),
                ]
                session.query("; ".join(statements))
        self.forget()
