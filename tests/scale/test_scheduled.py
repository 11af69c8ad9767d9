"""Parallel batches, and a DAG for each schedule, under a real scheduler."""

from types import SimpleNamespace

import pytest

from support.lab import COPY, RAW, ref
from support.scheduler import real_scheduler, until


@pytest.fixture(scope="module")
def scheduler(postgres, tmp_path_factory):
    with real_scheduler(postgres, tmp_path_factory.mktemp("airflow")) as started:
        yield started


def most_at_once(ledger):
    writing, most = 0, 0
    for (event,) in ledger:
        writing += {"began": 1, "built": -1}.get(event, 0)
        most = max(most, writing)
    return most


@pytest.mark.parametrize("warehouse", ["lab", "lake"])
def test_twelve_batches_four_at_a_time_equal_a_serial_run(scheduler, request, warehouse):
    lab = request.getfixturevalue(warehouse)
    lab.load(last="2024-01-12")
    run = lab.db.run if warehouse == "lab" else lab.sql
    schema = "analytics" if warehouse == "lab" else "@"
    reads = f"{RAW}, (select pg_sleep(4)) as nap" if warehouse == "lab" else RAW

    def define(more):
        config = {"on_schema_change": "append_new_columns"}
        if warehouse == "lab":
            config["grants"] = {"select": ["public", *(["pg_monitor"] if more else [])]}
        sql = COPY.replace("amount", f"amount{more}")
        lab.batched("a", sql=sql.format(reads), days_max=1, max_active_batches=4, config=config)
        lab.batched("serial", sql=sql.format(RAW), config=config)

    define("")
    scheduler.deploy(lab)
    seen = 0
    for more, conf in (("", {}), (", id * 2 as doubled", {"start_date": "2024-01-01"})):
        define(more)
        ended = scheduler.run(lab, as_of="2024-01-13", **conf)
        assert (ended.state, len(ended.batches("a"))) == ("success", 12), ended.log
        columns = "id, date, amount" + (", doubled" if more else "")
        assert lab.rows("a", columns) == lab.rows("serial", columns)
        assert lab.rows("a") == lab.source_rows
        ledger = run(f"select event from {schema}.metadag_ledger where relation like '%.a' order by seq, recorded_at")
        assert [row for row in ledger[seen:] if row != ("described",)][:2] == [("began",), ("built",)]
        assert 2 <= most_at_once(ledger[seen:]) <= 4
        seen = len(ledger)
    assert lab.plan("2024-01-13") == {}


def test_an_hourly_dag_feeds_a_daily_one_and_a_failed_hour_blocks_its_day(scheduler, lab):
    lab.db.run(
        "insert into raw.events select n, null, 1, '2024-01-01 00:30+00'::timestamptz + n * interval '1 hour' "
        "from generate_series(0, 71) as n"
    )
    sql = f"select id, amount, loaded_at from {RAW} where {{{{ metadag.incremental_date_condition() }}}}"
    meta = {"schedule": "@hourly", "testing": {"days_max": 1}}
    lab.batched("hours", sql=sql, columns={"amount": ["not_null"]}, meta=meta, grain="hour", date_column="loaded_at")
    sql = (
        f"select (loaded_at at time zone 'UTC')::date as date, count(*) as n from {ref('hours')} "
        "where {{ metadag.read_date_condition('loaded_at') }} group by 1"
    )
    lab.batched("days", sql=sql)
    body = """
        from metadag import build_dags
        build_dags(dag_id, **config, start_date=datetime.datetime(2999, 1, 1), operator_args={"poke_interval": 5})
    """
    lab.deploy(body=body, dag_file=lab.folder / "dag.py")
    (lab.folder / "dag.py").replace(scheduler.airflow.home / "dags" / "both.py")
    hourly, daily = (SimpleNamespace(dag_id=f"{lab.dag_id}_{name}") for name in ("hourly", "daily"))
    for dag in (hourly, daily):
        until(lambda dag=dag: scheduler.api.get(f"/dags/{dag.dag_id}").is_success, "the DAGs to be parsed")
        scheduler.pause(dag, False)

    def both(as_of):
        run = scheduler.trigger(daily, as_of=as_of)
        sensor = f"/dags/{daily.dag_id}/dagRuns/{run}/taskInstances/hours_wait"
        until(lambda: scheduler.call("GET", sensor)["state"] == "up_for_reschedule", "the daily DAG to wait")
        return scheduler.run(hourly, as_of=as_of), scheduler.wait(daily, run)

    assert [ended.state for ended in both("2024-01-02")] == ["success", "success"]
    assert lab.rows("days", "n") == [(24,)]

    lab.db.run("update raw.events set amount = null where id = 55")
    hours, days = both("2024-01-04")
    assert hours.failed == ["hours.test"]
    assert days.batches("days") == ["2024-01-02..2024-01-02"]
    assert days.batches("days", "failed") == ["2024-01-03..2024-01-03"]
    assert "2024-01-03T07:00" in days.log

    lab.db.run("update raw.events set amount = 1")
    assert [scheduler.run(dag, as_of="2024-01-04").state for dag in (hourly, daily)] == ["success", "success"]
    assert lab.rows("days", "n") == [(24,)] * 3
