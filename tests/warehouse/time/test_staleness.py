"""A day that is written again is built again in everything that read it, and nowhere else."""

import pytest

from support.days import days, spoil
from support.lab import COPY, RAW, ref

pytestmark = pytest.mark.without_airflow

SUM_AROUND = """
    select id, date, amount from (
        select id, date, sum(amount) over (order by date rows between %s) as amount
        from {{ ref('%s') }} where {{ metadag.read_date_condition('date') }}
    ) as summed where {{ metadag.incremental_date_condition() }}
"""
RUNNING_TOTAL = """
    select id, date, sum(amount) over (order by date)
        {% if is_incremental() %}
        + coalesce((select max(amount) from {{ this }} where date < {{ metadag.window_start() }}), 0)
        {% endif %} as amount
    from {{ ref('a') }} where {{ metadag.incremental_date_condition() }}
"""


def amounts(lab, model):
    return [amount for *_, amount in lab.rows(model)]


def test_restated_days_reach_a_rolling_sum_and_a_running_total(lab):
    lab.batched("a")
    lab.batched("rolling", sql=SUM_AROUND % ("2 preceding and current row", "a"), reads_days_before=2)
    lab.batched("total", sql=RUNNING_TOTAL, ordered=True)
    lab.load()
    dag = lab.dag()
    lab.run(dag=dag)

    lab.db.run("update raw.events set amount = 11 where id in (4, 5)")
    restated = lab.run(dag=dag, start_date="2024-01-04", end_date="2024-01-05")
    assert restated.built == {"a": [days(4, 5)], "rolling": [days(4, 7)], "total": [days(4, 10)]}
    assert amounts(lab, "rolling") == [1, 2, 3, 13, 23, 23, 13, 3, 3, 3]
    assert amounts(lab, "total") == [1, 2, 3, 14, 25, 26, 27, 28, 29, 30]
    assert lab.plan() == {}


def test_a_model_that_reads_ahead_through_a_view_lags_and_goes_stale_backwards(lab):
    lab.batched("a")
    lab.model("viewed", f"select * from {ref('a')}", "view")
    lab.batched("ahead", sql=SUM_AROUND % ("current row and 1 following", "viewed"), reads_days_after=1)
    lab.load()
    dag = lab.dag()
    assert lab.run("2024-01-06", dag).built == {"a": [days(1, 5)], "ahead": [days(1, 4)]}

    spoil(lab, 3, amount=11)
    lab.run("2024-01-06", dag, date="2024-01-03", select="a")
    assert lab.status("ahead", "2024-01-06") == [(days(1), "passed"), (days(2, 3), "stale"), (days(4), "passed")]
    assert lab.run("2024-01-06", dag).built == {"ahead": [days(2, 3)]}
    assert amounts(lab, "ahead") == [2, 12, 12, 2]


def test_a_table_passes_on_restated_days_but_its_own_rebuild_makes_nothing_stale(lab):
    lab.batched("a")
    lab.model("stored", f"select * from {ref('a')}")
    lab.batched("b", ref("stored"))
    lab.load()
    dag = lab.dag()
    lab.run("2024-01-10", dag)
    assert lab.run(dag=dag).built == {"a": [days(10)], "b": [days(10)]}

    spoil(lab, 3, amount=7)
    lab.run(dag=dag, date="2024-01-03", select="a")
    early = lab.run(dag=dag, select="b")
    assert (early.state, early.built) == ("success", {})
    assert f"b {days(3)} is waiting: a table between it and a was built before those days were" in early.log

    lab.run(dag=dag, select="stored")
    assert lab.run(dag=dag, select="b").built == {"b": [days(3)]}
    assert lab.rows("b") == lab.source_rows


def test_days_built_with_older_code_are_flagged_and_rebuilt_only_on_request(lab):
    lab.batched("a")
    lab.load()
    lab.run("2024-01-04")
    lab.batched("a", sql=COPY.format(RAW).replace("amount", "2 * amount as amount"))
    dag = lab.dag()
    assert lab.run("2024-01-05", dag).built == {"a": [days(4)]}
    assert lab.status("a", "2024-01-05") == [(days(1, 3), "passed", "code_changed"), (days(4), "passed")]

    lab.run("2024-01-05", dag, start_date="2024-01-02")
    assert lab.status("a", "2024-01-05") == [(days(1), "passed", "code_changed"), (days(2, 4), "passed")]
    assert amounts(lab, "a") == [1, 2, 2, 2]


def test_a_view_that_postgres_dropped_with_its_table_is_restored(lab):
    lab.model("stored", f"select id, date, amount from {RAW}")
    lab.model("viewed", f"select * from {ref('stored')}", "view")
    lab.batched("a", ref("viewed"))
    lab.load()
    dag = lab.dag()
    lab.run("2024-01-10", dag)

    assert lab.run(dag=dag, select="stored").state == "success"
    assert lab.rows("viewed") == lab.source_rows

    lab.db.run("drop view analytics.viewed")
    assert lab.run(dag=dag, select="a").built == {"a": [days(10)]}
    assert lab.rows("a") == lab.source_rows


def test_the_plan_log_says_which_days_why_and_what_waits(lab):
    lab.batched("a")
    lab.batched("b", ref("a"))
    lab.load("2024-01-01", "2024-01-03")
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    lab.load("2024-01-05", "2024-01-06")
    lab.sql("update @.events set amount = 2 where id = 2")
    lab.run("2024-01-06", dag, date="2024-01-02", select="a")
    lab.run("2024-01-06", dag, date="2024-01-05", select="a")

    log = lab.run("2024-01-08", dag, select="b").log.splitlines()
    assert log[:5] == [
        f"b: due are {days(1, 7)}. 2 batch(es) to build.",
        f"  missing: {days(5)} (never built, or its build did not finish)",
        f"  stale: {days(2)} (what it read has been written again)",
        f"  empty: {days(4)} (it came out empty)",
        f"b {days(6, 7)} is waiting: days of a that it reads are missing.",
    ]
