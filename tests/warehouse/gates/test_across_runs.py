"""A failed test holds builds in later runs too."""

import pytest

from support.lab import COPY, RAW, ref
from support.outcomes import failures, named

pytestmark = pytest.mark.without_airflow

WINDOWED = {"testing": {"days_max": 2}}
PRESENT = {"amount": [named("not_null", "present")]}


def spoil(lab, day):
    lab.db.run("update raw.events set amount = null where id = %s", day)


def test_a_failed_day_blocks_until_it_is_mended_however_old_it_gets(lab):
    lab.batched("clean", columns=PRESENT, meta=WINDOWED)
    lab.batched("daily", ref("clean"))
    lab.model("mart", f"select * from {ref('daily')}")
    lab.load(last="2024-01-20")
    spoil(lab, 10)
    dag = lab.dag()
    assert failures(lab.run(dag=dag)) == {"present": "2024-01-10"}

    later = lab.run("2024-01-20", dag)

    assert failures(later) == {"present": "2024-01-10"}
    assert later.state == "failed"
    assert later.batches("daily") == ["2024-01-11..2024-01-19"]
    assert not lab.exists("mart")

    child_alone = lab.run("2024-01-20", dag, select="daily")

    assert (child_alone.built, child_alone.failed) == ({}, ["daily.test"])
    assert "is blocked: the test present of clean failed for 2024-01-10" in child_alone.log
    assert lab.rows("daily") == [row for row in lab.source_rows if row[0] not in (10, 20)]

    lab.db.run("update raw.events set amount = 1")
    mended = lab.run("2024-01-21", dag)

    assert mended.state == "success"
    assert mended.built == {model: ["2024-01-10..2024-01-10", "2024-01-20..2024-01-20"] for model in ("clean", "daily")}
    assert lab.rows("mart") == lab.source_rows


def test_a_run_for_another_day_builds_that_day_but_not_the_mart(lab):
    lab.batched("clean", columns=PRESENT, meta=WINDOWED)
    lab.batched("daily", ref("clean"))
    lab.model("mart", f"select * from {ref('clean')}")
    lab.load()
    spoil(lab, 5)
    dag = lab.dag()
    assert lab.run(dag=dag).failed == ["clean.test"]

    other_day = lab.run(dag=dag, date="2024-01-02")

    assert other_day.built == {model: ["2024-01-02..2024-01-02"] for model in ("clean", "daily")}
    assert other_day.failed == ["mart_run"]
    assert "mart is blocked: the test present of clean failed for 2024-01-05" in other_day.log
    assert not lab.exists("mart")


def test_a_failure_of_the_whole_model_blocks_every_day_and_rebuilds_only_the_newest_batch(lab):
    whole = {"amount": [named("not_null", "present", {"meta": {"windowed": False}})]}
    lab.batched("clean", columns=whole, days_max=5)
    lab.batched("daily", ref("clean"))
    lab.load()
    spoil(lab, 2)
    dag = lab.dag()
    assert failures(lab.run(dag=dag)) == {"present": None}

    assert lab.plan()["clean"] == [("2024-01-06..2024-01-10", "failed")]
    assert lab.run(dag=dag, select="daily", date="2024-01-09").failed == ["daily.plan"]
    assert not lab.exists("daily")

    lab.db.run("update raw.events set amount = 1")
    mended = lab.run(dag=dag, date="2024-01-02")

    assert mended.state == "success"
    assert lab.status("clean") == [("2024-01-01..2024-01-10", "passed")]


def test_upstreams_that_have_ended_or_have_no_batches_hold_nothing_up_but_a_failure_beside_them_does(lab):
    lab.batched("ended", columns={"id": ["unique"]}, end_date="2024-01-03")
    lab.model("beside", f"select id, date, amount from {RAW} where id > 3", columns=PRESENT)
    both = f"(select * from {ref('ended')} union all select * from {ref('beside')}) as both_"
    lab.batched("child", sql=COPY.format(both))
    lab.load(last="2024-01-12")
    dag = lab.dag()
    assert lab.run("2024-01-05", dag).state == "success"

    next_run = lab.run(dag=dag)

    assert next_run.state == "success"
    assert next_run.built == {"child": ["2024-01-05..2024-01-10"]}

    spoil(lab, 11)
    spoilt = lab.run("2024-01-12", dag)

    assert (spoilt.state, spoilt.states["child.plan"]) == ("failed", "upstream_failed")
    assert lab.rows("child") == lab.source_rows[:10]
