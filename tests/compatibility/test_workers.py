"""During an upgrade, old and new workers share runs. They meet in XComs and in Postgres's advisory locks."""

import base64
import json
import zlib
from datetime import UTC, datetime

import pytest
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

from compatibility.released import assert_as_released, released
from support.database import Database
from support.lab import Lab, ref

LOCKS = """
    select concat_ws(' ', mode, classid, objid, objsubid) as held from pg_locks
    where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())
"""


def write_project(lab):
    """Two models of two batches each. Each batch, and the test between them, stores the locks that it sees."""

    def noting(model):
        day = "{{ var('start_date', '') }}"
        return {"post_hook": f"insert into raw.locks select '{model}', '{day}', held from ({LOCKS}) as locks"}

    lab.db.run("create table raw.locks (model text, first_day text, held text)")
    lab.batched("ordered", days_max=2, ordered=True, config=noting("ordered"))
    lab.batched("side_by_side", ref("ordered"), days_max=2, max_active_batches=2, config=noting("side_by_side"))
    config = "{{ config(severity='warn', store_failures=true) }}"
    lab.write("tests/locks.sql", f"{config}\n-- depends_on: {ref('ordered')}\n{LOCKS}")
    lab.load(last="2024-01-04")


@pytest.fixture(scope="module")
def ran(postgres, tmp_path_factory, airflow_database):
    """The lab after its first run, and that run's XComs by task and key."""
    Database(postgres, "postgres").run("create database workers")
    lab = Lab(tmp_path_factory.mktemp("workers"), Database(postgres, "workers"))
    write_project(lab)
    # The batches of one run know each other by a lock that is made from the ids of the DAG and the run.
    lab.dag_id, moment = "workers", datetime(2024, 1, 5, tzinfo=UTC)
    ended = lab.dag().test(run_after=moment, logical_date=moment, run_conf={"as_of": "2024-01-05"})
    lab.dag_file.unlink()
    assert ended.state == "success"
    assert lab.rows("side_by_side") == lab.source_rows
    with create_session() as session:
        stored = session.query(XComModel).filter_by(dag_id=lab.dag_id, map_index=-1)
        return lab, {(xcom.task_id, xcom.key): xcom.value for xcom in stored}


def test_a_plan_gives_batches_that_an_old_batch_task_accepts(ran):
    """An old batch task fails on a key that it does not know, so here none may be added."""
    plans = {task: ran[1][task, "return_value"] for task in ("ordered.plan", "side_by_side.plan")}

    def comparable(plans):
        # planned_at counts ledger events, of which a release may write more.
        return {task: [b | {"planned_at": type(b["planned_at"])} for b in batches] for task, batches in plans.items()}

    assert comparable(plans) == comparable(released("plan_xcoms", plans))


def test_a_batch_task_builds_what_an_old_plan_gives(lab, monkeypatch):
    write_project(lab)
    # A day that only a new plan would ask for.
    lab.load("2024-01-05", "2024-01-05")
    dag, plans = lab.dag(), released("plan_xcoms")
    monkeypatch.setattr(type(dag.get_task("ordered.plan")), "execute", lambda task, context: plans[task.task_id])

    ended = lab.run("2024-01-06", dag)

    assert ended.state == "success"
    assert ended.built == {task.removesuffix(".plan"): [b["label"] for b in plan] for task, plan in plans.items()}
    assert lab.rows("ordered") == lab.rows("side_by_side") == lab.source_rows[:4]


def test_the_calendar_is_published_in_the_form_that_an_old_page_reads(ran):
    published = ran[1]["ordered.test", "metadag_days"]

    def unpacked(builds):
        columns = json.loads(zlib.decompress(base64.b64decode(builds)))
        return columns | {"at": [type(at).__name__ for at in columns["at"]]}

    models = [model | {"at": type(model["at"]).__name__} for model in published["models"]]
    builds = {id: unpacked(packed) for id, packed in published["builds"].items()}
    assert_as_released("calendar_xcom", published | {"models": models, "builds": builds})


def test_batches_and_tests_hold_every_lock_that_old_ones_hold(ran):
    """Each lock is given as the mode, classid, objid and objsubid of pg_locks."""
    db, held = ran[0].db, {}
    for model, first_day, lock in db.run("select * from raw.locks order by 1, 2, 3"):
        held.setdefault(f"batch of {model} from {first_day}", []).append(lock)
    held["test of ordered"] = [lock for (lock,) in db.run("select * from analytics_dbt_test__audit.locks order by 1")]

    old = released("locks", held)
    assert len(old) == 5 and all(old.values())
    assert {holder: [lock for lock in locks if lock in held[holder]] for holder, locks in old.items()} == old
