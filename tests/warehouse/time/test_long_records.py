"""However long a model's history is, no cell of the ledger and no statement passes its limit."""

import random
import uuid

import pytest

from metadag.ledger.events import Adopted, Linked, Stamp
from metadag.warehouse.ledger import MOST_CELL_CHARACTERS, Ledger

KEY = "analytics.hourly"
MOST_STATEMENT_CHARACTERS = 600_000
HOURS = 10 * 8766


@pytest.fixture
def ten_years(step_lab, monkeypatch):
    """The history that was appended, and the length of each statement."""
    counts, lengths = random.Random(0), []
    with step_lab.session() as session:
        query, ledger = session.query, Ledger(session)

        def measured(sql, bindings=None):
            lengths.append(len(sql) + sum(len(str(value)) for value in bindings or []))
            return query(sql, bindings)

        monkeypatch.setattr(session, "query", measured)
        rows = [(hour * 3600, (hour + 1) * 3600, counts.randrange(1, 10**6)) for hour in range(HOURS)]
        ledger.append(KEY, [Adopted(rows=rows)], Stamp(f"dag/{uuid.uuid4()}", 1))
        # Enough for a checkpoint to be due.
        for _ in range(HOURS // 32 // 100 + 1):
            ledger.append(KEY, [Linked(saw={})] * 100, Stamp("dag/later", 2))
        return ledger.read([KEY])[KEY], lengths


def read(lab):
    with lab.session() as session:
        return Ledger(session).read([KEY])[KEY]


def test_ten_years_of_hours_stay_within_the_limits_and_a_damaged_part_has_a_mend(step_lab, ten_years):
    (history, lengths), db, table = ten_years, step_lab.db, "analytics.metadag_ledger"
    assert len(history.days) == HOURS
    assert db.value(f"select max(length(detail)) from {table}") == MOST_CELL_CHARACTERS
    assert max(lengths) <= MOST_STATEMENT_CHARACTERS
    assert read(step_lab) == history

    name = db.value(f"select detail::json ->> 'parts' from {table} where event = 'checkpoint'")
    db.run(f"delete from {table} where relation = %s and seq = 2", name)
    db.run(read(step_lab).refusal.split("`")[1])
    assert read(step_lab).days == history.days


def test_batches_on_duckdb_leave_checkpoints_though_it_has_no_locks(step_lab):
    output = {"type": "duckdb", "path": str(step_lab.folder / "lab.duckdb")}
    step_lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})
    with step_lab.session() as session:
        session.connect()
        Ledger(session).append(KEY, [Linked(saw={})] * 50, Stamp("dag/run", 1))
        assert session.query("select seq from metadag_ledger where event = 'checkpoint'") == [[51]]
