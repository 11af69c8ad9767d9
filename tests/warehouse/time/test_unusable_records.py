"""A record that is damaged, deleted, another project's, or cut into other days is never taken for a pass."""

import re

import pytest

from support.days import days
from support.lab import COPY, RAW, ref

pytestmark = pytest.mark.without_airflow

LEDGER = "analytics.metadag_ledger"
STAMPED = f"""
    select * from (select id, date, amount, date::timestamp at time zone 'UTC' as at, date - 1 as eve from {RAW}) as x
    where {{{{ metadag.incremental_date_condition() }}}}
"""


@pytest.mark.parametrize(
    ("key", "value", "earlier"),
    [("timezone", "America/New_York", "UTC"), ("grain", "month", "day"), ("date_column", "eve", "at")],
)
def test_a_key_that_cuts_days_cannot_change_without_a_full_refresh(lab, key, value, earlier):
    def declare(**changed):
        lab.batched("a", sql=STAMPED, **{"date_column": "at", **changed}, days_max=100)

    lab.load(last="2024-02-10")
    declare()
    lab.batched("other")
    lab.model("mart", f"select * from {ref('a')}")
    lab.run("2024-02-01")
    rows = lab.rows("a")

    declare(**{key: value})
    dag = lab.dag()
    refused = lab.run("2024-02-03", dag)
    assert (refused.failed, list(refused.built)) == (["a.plan"], ["other"])
    assert f"meta.incrementality.{key} of a (models/a.yml) has changed" in refused.log
    assert f"Put it back to {earlier}, or run a with full_refresh" in refused.log
    assert {state[1:] for state in lab.status("a", "2024-02-03")} == {("missing", "blocked")}
    assert lab.rows("a") == rows

    declare()
    assert lab.plan("2024-02-01") == {}
    declare(**{key: value})
    assert lab.run("2024-02-03", dag, full_refresh=True, select="a+").state == "success"
    assert {state[1] for state in lab.status("a", "2024-02-03")} == {"passed"}
    assert lab.rows("mart") == lab.rows("a")


def test_another_name_for_the_same_days_is_no_change(lab):
    lab.load()
    lab.batched("a")
    lab.run("2024-01-10")
    lab.db.run("alter table analytics.a rename date to day")
    renamed = COPY.format(f"(select id, date as day, amount from {RAW}) as renamed").replace("id, date,", "id, day,")
    lab.batched("a", sql=renamed, timezone="Etc/UTC", date_column="day")
    assert lab.run().built == {"a": [days(10)]}


@pytest.mark.parametrize("table_too", [True, False])
def test_the_readers_of_a_model_whose_record_was_deleted_turn_stale(lab, table_too):
    lab.load(last="2024-01-04")
    lab.batched("a", days_max=1)
    lab.model("stored", f"select * from {ref('a')}")
    lab.batched("b", ref("stored"))
    dag = lab.dag()
    lab.run("2024-01-05", dag)

    lab.db.run(f"delete from {LEDGER} where relation = 'analytics.a'")
    lab.db.run("drop table analytics.a" if table_too else "update analytics.a set amount = 5")
    lab.db.run("update raw.events set amount = 5; delete from raw.events where id = 4")
    lab.run("2024-01-05", dag, batch_days=10)
    assert lab.rows("b") == lab.source_rows


@pytest.mark.parametrize("parent", ["batched", "table"])
def test_a_reader_that_runs_alone_is_not_emptied_with_its_parent(lab, parent):
    lab.load()
    lab.batched("a") if parent == "batched" else lab.model("a", f"select id, date, amount from {RAW}")
    lab.model("shown", f"select * from {ref('a')}", "view")
    lab.batched("b", ref("shown"))
    lab.model("mart", f"select * from {ref('a')}")
    dag = lab.dag()
    lab.run(dag=dag)

    lab.db.run("truncate analytics.a")
    ended = lab.run(dag=dag, select="b mart", date="2024-01-05")
    assert ended.failed == ["b.plan", "mart_run"]
    assert "it reads a, which was emptied or cut back outside metadag" in ended.log
    assert lab.rows("b") == lab.rows("mart") == lab.source_rows


def test_a_table_that_another_project_builds_is_refused_until_it_is_taken_over(lab):
    lab.load()
    lab.batched("a")
    lab.model("mart", f"select * from {RAW}")
    lab.run()
    rows = lab.rows("a")

    lab.configure(name="second")
    lab.db.run("update raw.events set amount = 2")
    ended = lab.run(date="2024-01-02")
    assert ended.failed == ["a.plan", "mart_run"]
    assert "the dbt project lab builds analytics.a, and so does a of the project second" in ended.log
    assert lab.rows("a") == lab.rows("mart") == rows

    lab.configure(name="second", vars={"metadag_former_project": "lab"})
    taken_over = lab.run()
    assert (taken_over.state, taken_over.built) == ("success", {})
    lab.configure(name="second")
    assert lab.status("a") == [(days(1, 10), "passed")]


@pytest.mark.parametrize("damage", ["detail = left(detail, 20)", "recorded_at = null"])
def test_a_damaged_row_stops_its_own_model_and_the_mend_that_is_named_works(lab, damage):
    lab.load()
    for name, reads in (("a", RAW), ("b", ref("a")), ("other", RAW)):
        lab.batched(name, reads)
    dag = lab.dag()
    lab.run("2024-01-10", dag)
    seq = lab.db.value(f"update {LEDGER} set {damage} where relation = 'analytics.a' and event = 'built' returning seq")

    assert lab.status("a") == [(days(1, 10), "missing", "blocked")]
    ended = lab.run(dag=dag)
    assert (ended.failed, ended.built) == (["a.plan"], {"other": [days(10)]})
    assert f"the row of analytics.a with seq {seq}" in ended.log

    lab.db.run(re.search("`(.+?)`", ended.log)[1])
    assert lab.run(dag=dag).state == "success"
    assert lab.rows("b") == lab.source_rows


def test_a_table_that_becomes_batched_is_adopted_and_makes_nothing_stale(lab):
    lab.load()
    lab.model("a", f"select id, date, amount from {RAW}")
    lab.model("shown", f"select * from {ref('a')}", "view", columns={"id": ["unique"]})
    lab.batched("b", ref("shown"))
    lab.run()
    lab.batched("a")
    assert lab.run().built == {"a": [days(10)], "b": [days(10)]}
