"""dbt's own microbatch models, as batched models."""

import pytest

from support.lab import RAW, ref
from support.outcomes import failures, named

pytestmark = pytest.mark.without_airflow

MICROBATCH = {
    "incremental_strategy": "microbatch",
    "event_time": "date",
    "begin": "2024-01-01",
    "batch_size": "day",
    "lookback": 1,
    "unique_key": "id",
}
SNAPSHOT = {
    "name": "kept",
    "relation": "source('raw', 'events')",
    "config": {"unique_key": "id", "strategy": "check", "check_cols": "all"},
}


def microbatch(lab, sql=f"select id, date, amount from {RAW}", columns=None, meta=None, **config):
    lab.source(config={"event_time": "date"})
    lab.model("micro", sql, "incremental", columns=columns, meta=meta, **{**MICROBATCH, **config})


def test_it_is_built_in_batches_with_its_lookback_and_gated_like_any_other(lab):
    meta = {"incrementality": {"days_max": 3}, "testing": {"days_max": 1}}
    microbatch(lab, columns={"amount": [named("not_null", "present")]}, meta=meta)
    lab.batched("daily", ref("micro"))
    lab.load(last="2024-01-06")
    lab.db.run("update raw.events set amount = null where id = 2")
    dag = lab.dag()

    first = lab.run("2024-01-05", dag)

    assert first.batches("micro") == ["2024-01-01..2024-01-03", "2024-01-04..2024-01-04"]
    assert failures(first) == {"present": "2024-01-02"}
    assert lab.rows("micro") == lab.source_rows[:4]
    assert "never removes rows" in first.log

    lab.db.run("update raw.events set amount = 7 where id in (2, 4, 5)")
    second = lab.run("2024-01-06", dag)

    assert second.batches("micro") == ["2024-01-02..2024-01-02", "2024-01-04..2024-01-05"]
    assert lab.rows("daily") == lab.source_rows[:5]


def test_seeds_tests_and_snapshots_see_no_event_time_filter(lab):
    microbatch(lab, begin="2024-01-09")
    lab.write("seeds/old.csv", "id,date\n1,2020-01-01\n")
    lab.write("seeds/old.yml", {"seeds": [{"name": "old", "config": {"event_time": "date"}}]})
    lab.write("snapshots/kept.yml", {"snapshots": [SNAPSHOT]})
    lab.write("tests/sees_all.sql", f"select 1 from {ref('micro')} where (select count(*) from {RAW}) <> 10")
    lab.load()

    assert lab.run().state == "success"
    assert [len(lab.rows(name, "id")) for name in ("micro", "old", "kept")] == [2, 1, 10]


def test_a_batch_that_fails_fails_its_task_whether_alone_or_among_others(lab):
    broken = """
        {% if execute and model.batch and model.batch.id == '20240102' %}
            {{ exceptions.raise_compiler_error('No.') }}
        {% endif %}
        select id, date, amount from {{ source('raw', 'events') }}
    """
    microbatch(lab, broken)
    lab.load()
    dag = lab.dag()

    assert lab.run(dag=dag, date="2024-01-02").failed == ["micro.run"]
    assert lab.run("2024-01-04", dag).failed == ["micro.run"]
    assert lab.status("micro", "2024-01-04") == [("2024-01-01..2024-01-03", "missing")]


def test_a_full_refresh_recreates_the_table_once_and_an_hourly_one_keeps_its_hours(lab):
    microbatch(lab, meta={"incrementality": {"days_max": 2}})
    hourly = {**MICROBATCH, "batch_size": "hour", "event_time": "at", "begin": "2024-01-03 22:00:00"}
    lab.model(
        "timed",
        "select id, timestamp '2024-01-03' + id * interval '1 hour' as at from generate_series(20, 26) as id",
        "view",
        event_time="at",
    )
    lab.model("hourly", f"select * from {ref('timed')}", "incremental", **hourly)
    lab.load(last="2024-01-03")
    dag = lab.dag()
    assert lab.run("2024-01-04", dag).state == "success"
    assert lab.rows("hourly", "id") == [(22,), (23,)]
    lab.db.run("delete from raw.events where id = 2")

    assert lab.run("2024-01-04", dag, full_refresh=True, select="micro").state == "success"
    assert lab.rows("micro") == lab.source_rows
