"""The warehouse is the truth: tables that were there before, that were changed by hand, or that are recreated."""

import pytest

from support.days import days
from support.lab import COPY, RAW, ref

pytestmark = pytest.mark.without_airflow

NOT_TOO_MUCH = "select 1 from {{ ref('a') }} having sum(amount) > 100"


def table_from_before(lab, name, where):
    lab.db.run(f"create schema if not exists analytics; create table analytics.{name} (id int, date date, amount int)")
    lab.db.run(f"insert into analytics.{name} select id, date, amount from raw.events where {where}")


def test_an_adopted_table_has_its_last_day_completed_and_no_failed_test_rebuilds_its_history(lab):
    lab.batched("a")
    lab.load(last="2024-01-06")
    table_from_before(lab, "a", "true")
    lab.db.run("insert into raw.events values (99, '2024-01-06', 1)")
    assert lab.run("2024-01-07").built == {"a": [days(6)]}
    assert lab.rows("a") == lab.source_rows
    assert lab.status("a", "2024-01-07") == [(days(1, 5), "passed", "adopted"), (days(6), "passed")]

    # Only the table still has this row, so a rebuild of its day would show.
    lab.db.run("update analytics.a set amount = 500 where id = 2")
    lab.write("tests/not_too_much.sql", NOT_TOO_MUCH)
    dag = lab.dag()
    assert lab.run("2024-01-07", dag).failed == ["a.test"]
    again = lab.run("2024-01-07", dag)
    assert (again.failed, again.built) == (["a.test"], {"a": [days(6)]})
    assert lab.db.value("select amount from analytics.a where id = 2") == 500


def test_adoption_fills_gaps_tests_the_newest_days_and_makes_nothing_else_stale(lab):
    lab.batched("a", columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 3}})
    lab.batched("b", ref("a"))
    lab.load()
    table_from_before(lab, "a", "id <= 9 and id <> 4")
    table_from_before(lab, "b", "id <= 9")
    lab.db.run("update analytics.a set amount = null where id in (2, 8)")
    lab.db.run("insert into analytics.a values (0, '0001-01-01', 1), (0, '9999-12-31', 1)")
    dag = lab.dag()
    first = lab.run(dag=dag)
    assert (first.built, first.failed) == ({name: [days(4), days(9, 10)] for name in "ab"}, ["a.test"])
    assert [label for label, state, *_ in lab.status("a") if state == "failed"] == [days(8)]

    lab.run(dag=dag, date="2024-01-08", select="a")
    assert lab.run(dag=dag).built == {"b": [days(8)]}
    assert lab.rows("b") == lab.source_rows


def test_a_table_that_was_cut_back_emptied_or_dropped_is_refilled(lab):
    lab.batched("a")
    lab.load()
    dag = lab.dag()
    lab.run(dag=dag)
    for damage, lost in [
        ("delete from analytics.a where id > 6 or id = 2", [days(2), days(7, 10)]),
        ("truncate analytics.a", [days(1, 10)]),
        ("drop table analytics.a", [days(1, 10)]),
    ]:
        lab.db.run(damage)
        ended = lab.run(dag=dag)
        assert ended.built == {"a": lost}
        assert f"These days are missing again: {', '.join(lost)}." in ended.log
        assert lab.rows("a") == lab.source_rows


def test_a_run_with_dates_does_not_hide_that_the_table_was_dropped(lab):
    lab.batched("a")
    lab.load()
    dag = lab.dag()
    lab.run(dag=dag)
    lab.db.run("drop table analytics.a")
    lab.run(dag=dag, date="2024-01-10")
    assert lab.run(dag=dag).built == {"a": [days(1, 9)]}
    assert lab.rows("a") == lab.source_rows


def test_a_child_run_alone_names_its_dropped_upstream_and_keeps_its_days(lab):
    lab.batched("a")
    lab.batched("b", ref("a"))
    lab.model("mart", f"select * from {ref('a')}")
    lab.load()
    dag = lab.dag()
    lab.run(dag=dag)
    lab.db.run("drop table analytics.a")
    ended = lab.run(dag=dag, date="2024-01-10", select="b mart")
    assert ended.failed == ["b.plan", "mart_run"]
    assert "b was not built: it reads a, which is not in the warehouse. Run a first" in ended.log
    assert (len(lab.events("b", "began")), len(lab.events("mart", "began"))) == (1, 1)


def test_a_full_refresh_recreates_each_table_that_allows_it_and_rebuilds_it_in_batches(lab):
    lab.batched("a", days_max=5)
    lab.batched("kept", config={"full_refresh": False})
    lab.load()
    lab.run(batch_days=10)
    kept = lab.rows("kept")

    lab.db.run("update raw.events set amount = 2")
    lab.batched("a", sql=COPY.format(RAW).replace("amount", "amount, -amount as refund"), days_max=5)
    ended = lab.run(full_refresh=True)
    assert (ended.state, ended.built) == ("success", {"a": [days(1, 5), days(6, 10)]})
    assert lab.rows("a", "id, amount, refund") == [(id, 2, -2) for id in range(1, 11)]
    assert lab.rows("kept") == kept
