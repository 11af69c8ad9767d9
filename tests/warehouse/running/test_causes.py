"""A failure is reported as what it is, and what need not fail does not."""

import pytest

from support.days import days
from support.lab import COPY, RAW, ref

pytestmark = pytest.mark.without_airflow


def test_a_batch_outlasts_the_servers_limit_on_idle_sessions(lab):
    lab.load()
    lab.batched("a", sql=COPY.format(f"{RAW}, (select pg_sleep(5)) as nap"))
    dag = lab.dag()
    lab.db.run(f"alter database {lab.db.name} set idle_session_timeout = '4s'")
    assert lab.run(dag=dag).built == {"a": [days(1, 10)]}


def test_a_missing_grant_is_named_and_a_missing_column_too(lab):
    lab.load()
    lab.batched("a")
    lab.run("2024-01-10")
    lab.batched("misnamed", sql=f"select * from {RAW}", date_column="day")
    assert "misnamed has no column day. Set meta.incrementality.date_column" in lab.run(select="misnamed").log

    role = f"{lab.db.name}_reader"
    lab.db.run(
        f"create role {role} login password 'unguessed'; grant usage on schema analytics to {role}; "
        f"grant all on analytics.metadag_ledger to {role}"
    )
    output = lab.db.output() | {"user": role, "password": "unguessed"}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})
    log = lab.run(select="a").log
    assert "permission denied for table a" in log
    assert "date_column" not in log


def test_a_date_column_may_be_a_reserved_word(lab):
    lab.load()
    lab.db.run('alter table raw.events rename date to "end"; update raw.events set amount = null where id = 10')
    lab.source(config={"meta": {"incrementality": {"date_column": "END", "loaded_at_column": "loaded_at"}}})
    sql = COPY.format(RAW).replace("date,", '"end",')
    lab.batched("a", sql=sql, date_column="end", columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 2}})
    assert lab.run().built == {"a": [days(1, 10)]}
    assert lab.status("a") == [(days(1, 9), "passed"), (days(10), "failed")]


def test_a_materialized_view_that_postgres_dropped_is_restored_with_the_view_on_it(lab):
    lab.load()
    lab.model("stored", f"select id, date, amount from {RAW}", columns={"amount": ["not_null"]})
    lab.model("kept", f"select * from {ref('stored')}", "materialized_view")
    lab.model("shown", f"select * from {ref('kept')}", "view")
    lab.model("mart", f"select * from {ref('shown')}")
    dag = lab.dag()
    lab.run(dag=dag)
    good = lab.source_rows

    lab.db.run("update raw.events set amount = null where id = 1")
    lab.run(dag=dag, select="stored")
    assert lab.rows("kept") == lab.rows("shown") == lab.source_rows
    lab.run(dag=dag, select="mart")
    assert lab.rows("mart") == good


def test_a_view_is_restored_on_one_that_the_run_builds_itself(lab):
    lab.load()
    lab.model("stored", f"select id, date, amount from {RAW}")
    lab.model("upper", f"select * from {ref('stored')}", "view")
    lab.model("lower", f"select * from {ref('upper')}", "view")
    dag = lab.dag()
    lab.run(dag=dag)
    lab.run(dag=dag, select="stored upper")
    assert lab.rows("lower") == lab.source_rows


def test_a_missing_grant_is_not_blamed_on_the_date_column(lab):
    lab.load()
    lab.batched("a")
    lab.run("2024-01-10")

    role = f"{lab.db.name}_reader"
    lab.db.run(
        f"create role {role} login password 'unguessed'; grant usage on schema analytics to {role}; "
        f"grant all on analytics.metadag_ledger to {role}"
    )
    output = lab.db.output() | {"user": role, "password": "unguessed"}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})
    log = lab.run().log
    assert "permission denied for table a" in log
    assert "date_column" not in log
