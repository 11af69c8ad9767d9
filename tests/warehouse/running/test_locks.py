import psycopg2
import pytest

from metadag.dialects import dialect_of
from metadag.warehouse import locks
from support.lab import COPY, RAW

READER, WRITER = ([], ["m"], {}), (["m"], [], {})
BATCH, OTHER_RUNS_BATCH = ([], [], {"m": "run 1"}), ([], [], {"m": "run 2"})


class Connection:
    dialect = dialect_of("postgres")

    def __init__(self, db):
        self.connection = psycopg2.connect(**db.login)
        self.connection.autocommit = True

    def query(self, sql):
        cursor = self.connection.cursor()
        cursor.execute(sql)
        return cursor.fetchall()


def test_only_readers_and_the_batches_of_one_run_share_a_model(db, monkeypatch):
    def give_up(_):
        raise TimeoutError

    def may_join(holder, comer):
        with locks.locked(first, *holder):
            try:
                with locks.locked(second, *comer):
                    return True
            except TimeoutError:
                return False

    monkeypatch.setattr(locks.time, "sleep", give_up)
    first, second = Connection(db), Connection(db)
    kinds = [READER, WRITER, BATCH, OTHER_RUNS_BATCH]
    together = [(holder, comer) for holder in kinds for comer in kinds if may_join(holder, comer)]
    assert together == [(READER, READER), (BATCH, BATCH), (OTHER_RUNS_BATCH, OTHER_RUNS_BATCH)]
    assert (
        db.value("select count(*) from pg_locks where locktype = 'advisory' and pid = any(%s)", pids(first, second))
        == 0
    )


def pids(*connections):
    return [one.connection.get_backend_pid() for one in connections]


@pytest.mark.parametrize("spoiled", [None, 1])
def test_the_plan_of_a_parallel_model_builds_one_batch_first_even_if_the_oldest_fails(lab, spoiled):
    lab.load(last="2024-01-03")
    lab.db.run("update raw.events set amount = 0 where id = %s", spoiled)
    sql = COPY.format(RAW).replace("amount", "amount / amount as amount")
    lab.batched("a", sql=sql, days_max=1, max_active_batches=4)
    ended = lab.run("2024-01-04")
    assert ended.states["a.plan"] == "success"
    assert ended.batches("a", "failed") == (["2024-01-01..2024-01-01"] if spoiled else [])
    assert lab.rows("a") == [row for row in lab.source_rows if row[0] != spoiled]
    assert len(lab.events("a")) == len(lab.rows("a"))
    assert ended.log.count("alone, before the other batches") == (2 if spoiled else 1)
