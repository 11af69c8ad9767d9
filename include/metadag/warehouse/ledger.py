"""The ledger table. docs/ledger.md describes its format."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from metadag.errors import InputError
from metadag.ledger.events import Announced, Event, Loaded, Stamp, Tested, read_event, write_event
from metadag.ledger.history import History
from metadag.ledger.summary import read_summary, summarise
from metadag.warehouse.locks import SCHEMAS, locked
from metadag.warehouse.session import Session

FORMAT = 1
_SUMMARY_EVERY = 50
_KEYS_PER_QUERY = 200


class Ledger:
    """Reads each relation from its newest summary on, so the cost does not grow with the table."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._relation = session.ledger_relation
        self._table = self._relation.sql
        self._mark: str = session.dbt.call("placeholder")
        self._histories: dict[str, History] = {}
        self._summarised: dict[str, int] = {}
        self._current: set[str] = set()
        self._exists = self._is_absent = False

    def forget(self) -> None:
        """Makes the next reads see what others have written meanwhile."""
        self._current.clear()
        self._is_absent = False

    def read(self, keys: Iterable[str]) -> dict[str, History]:
        keys = list(keys)
        wanted = sorted(set(keys) - self._current)
        if wanted and not self._is_absent and self._is_there():
            for offset in range(0, len(wanted), _KEYS_PER_QUERY):
                self._load(wanted[offset : offset + _KEYS_PER_QUERY])
        self._current.update(wanted)
        return {key: self._histories.setdefault(key, History()) for key in keys}

    def append(self, key: str, events: list[Event], stamp: Stamp) -> None:
        """All of the events or none."""
        if not events:
            return
        if not self._is_there():
            self._create()
        if not self._session.dialect.has_locks:
            self._current.discard(key)
        while not self._try_append(key, events, stamp):
            pass

    def _try_append(self, key: str, events: list[Event], stamp: Stamp) -> bool:
        """False if somebody else has appended to the relation since it was read."""
        history, dialect = self.read([key])[key], self._session.dialect
        if history.refusal:
            raise InputError(f"Nothing was recorded: {history.refusal}.")
        # Dropped until the insert has succeeded, so that a failure leaves nothing believed that was not stored.
        del self._histories[key]
        self._current.discard(key)
        head, rows = history.head, []
        for event in events:
            history.apply(event, stamp)
            rows.append(_row(key, history.head, event, stamp))
        # A long history is summarised less often, which keeps the table linear in its events.
        is_due = history.head - self._summarised.get(key, 0) >= max(_SUMMARY_EVERY, len(history.days) // 4)
        # Without locks, a batch's summary could leave out what another batch is appending.
        is_alone = dialect.has_locks or isinstance(events[0], Tested | Announced | Loaded) or history.build
        for event in summarise(history) if is_due and is_alone else ():
            history.head = self._summarised[key] = history.head + 1
            rows.append(_row(key, history.head, event, stamp))
        mark, bindings = self._mark, [value for row in rows for value in row]
        row = f"({FORMAT}, {mark}, {mark}, {mark}, {mark}, cast({mark} as timestamp), {mark})"
        values = f"values {', '.join([row] * len(rows))}"
        insert = f"insert into {self._table} (format_version, relation, seq, event, run_id, recorded_at, detail)"
        if lock := dialect.lock_until_commit(f"the ledger of {key}"):
            newer = f"select 1 from {self._table} where relation = {mark} and seq > {head}"
            sql = f"{lock}; {insert} select * from ({values}) as events where not exists ({newer}) returning 1"
            if not self._session.query(sql, [*bindings, key]):
                return False
        else:
            self._session.query(f"{insert} {values}", bindings)
        self._histories[key] = history
        self._current.add(key)
        return True

    def _load(self, keys: list[str]) -> None:
        mark = self._mark
        after = {key: self._histories[key].head if key in self._histories else 0 for key in keys}
        if unread := [key for key in keys if not after[key]]:
            self._histories |= {key: History() for key in unread}
            one = f"select {mark}, max(seq) from {self._table} where relation = {mark} and event = 'summary'"
            newest = self._session.query(" union all ".join([one] * len(unread)), [k for k in unread for _ in "12"])
            after |= {key: seq - 1 for key, seq in newest if seq}
        rows = self._session.query(
            f"select relation, seq, event, run_id, recorded_at, detail from {self._table} "
            f"where {' or '.join([f'(relation = {mark} and seq > {mark})'] * len(keys))} order by seq, recorded_at",
            [value for pair in after.items() for value in pair],
        )
        for key, seq, kind, run, at, detail in rows:
            history = self._histories[key]
            try:
                if kind == "summary":
                    self._histories[key], self._summarised[key] = read_summary(seq, detail), seq
                elif not history.refusal:
                    history.head = seq - 1
                    instant = int(datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp())
                    history.apply(read_event(kind, detail), Stamp(run, instant))
            except (ValueError, TypeError):
                self._histories[key] = History(refusal=self._damage(key, seq, kind, has_time=at is not None))

    def _damage(self, key: str, seq: int, kind: str, has_time: bool) -> str:
        """Names a row that cannot be read, and a mend that passes no day unseen."""
        relation = "relation = '{}'".format(key.replace("'", "''"))
        row = f"the row of {key} with seq {seq} in the ledger {self._table}"
        if kind == "summary":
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

    def _is_there(self) -> bool:
        if not self._exists and self._session.kinds([self._relation])[0]:
            stored = self._session.query(f"select max(format_version) from {self._table}")[0][0] or FORMAT
            if stored > FORMAT:
                raise InputError(
                    f"The ledger {self._table} has format {stored}, and this metadag reads up to {FORMAT}. "
                    "It was left untouched. Upgrade metadag."
                )
            self._exists = True
        self._is_absent = not self._exists
        return self._exists

    def check(self) -> None:
        """Refuses a newer format before any work is done."""
        self._is_there()

    def _create(self) -> None:
        session, table = self._session, self._table
        with locked(session, [SCHEMAS]):
            if self._is_there():
                return
            session.dbt.call("create_schema", self._relation.database, self._relation.schema)
            text = session.dialect.text_type
            statements = [
                f"create table if not exists {table} (format_version integer, relation {text}, seq bigint, "
                f"event {text}, run_id {text}, recorded_at timestamp, detail {text})",
                *(index.replace("{table}", table) for index in session.dialect.ledger_indexes),
            ]
            session.query("; ".join(statements))
        self._exists, self._is_absent = True, False


def _row(key: str, seq: int, event: Event, stamp: Stamp) -> list[Any]:
    at = datetime.fromtimestamp(stamp.at, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return [key, seq, event.kind, stamp.run, at, write_event(event)]
