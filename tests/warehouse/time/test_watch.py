"""Late rows in a watched source."""

import pytest

from support.days import days
from support.lab import RAW, ref

pytestmark = pytest.mark.without_airflow

WATCH = {"meta": {"incrementality": {"date_column": "date", "loaded_at_column": "loaded_at"}}}


def arrive(lab, day, loaded_at):
    lab.db.run("insert into raw.events values (99, %s, 1, %s)", day, loaded_at)


def test_late_rows_rebuild_their_day_alone_down_the_graph(lab):
    lab.source(config=WATCH)
    lab.model("staged", f"select * from {RAW}", "view")
    lab.batched("a", ref("staged"))
    lab.batched("b", ref("a"))
    lab.load(last="2024-01-24", loaded_at="2024-01-25")
    dag = lab.dag()
    lab.run("2024-01-25", dag)

    arrive(lab, "2024-01-05", "2024-01-25 06:00")
    late = lab.run("2024-01-25", dag)
    assert late.built == {"a": [days(5)], "b": [days(5)]}
    assert f"raw.events has new or changed rows for {days(5)}" in late.log
    assert lab.rows("b") == lab.source_rows
    assert lab.plan("2024-01-25") == {}

    arrive(lab, "2024-01-02", None)
    arrive(lab, "2024-01-08", "2999-01-01")
    assert lab.plan("2024-01-25")["b"] == [(days(2), "stale"), (days(8), "stale")]


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_the_watch_notices_changed_rows_and_rows_committed_late(lab, kind):
    lab.db.run(f"alter table raw.events alter loaded_at type {kind}")
    lab.source(config=WATCH)
    lab.batched("a")
    lab.load(loaded_at="2024-01-11 12:00")
    arrive(lab, "2024-01-01", "2999-01-01")
    dag = lab.dag()
    lab.run(dag=dag)

    arrive(lab, "2024-01-03", "2024-01-10 13:00")
    lab.db.run("update raw.events set amount = 5, loaded_at = '2024-01-12' where id = 7")
    for no_day in (None, "0001-01-01", "9999-12-31"):
        arrive(lab, no_day, "2024-01-12")
    assert lab.run(dag=dag).built == {"a": [days(3), days(7)]}
    assert lab.rows("a") == [row for row in lab.source_rows if row[1] and row[1].year == 2024]
    assert lab.plan() == {}


def test_a_source_that_was_empty_at_the_first_look_is_watched_too(lab):
    lab.source(config=WATCH)
    lab.model("stored", f"select * from {RAW}")
    lab.batched("a", ref("stored"))
    dag = lab.dag()
    lab.run(dag=dag)

    lab.load("2024-01-02", "2024-01-03")
    assert (days(1, 10), "stale") in lab.plan()["a"]
    assert lab.run(dag=dag).state == "success"
    assert lab.rows("a") == lab.source_rows


def test_turning_the_watch_on_rebuilds_no_history(lab):
    lab.batched("a")
    lab.load()
    lab.run("2024-01-10")
    lab.source(config=WATCH)
    dag = lab.dag()
    assert lab.run(dag=dag).built == {"a": [days(10)]}

    arrive(lab, "2024-01-02", "2024-01-11")
    assert lab.run(dag=dag).built == {"a": [days(2)]}
    assert lab.rows("a") == lab.source_rows


def test_an_update_is_noticed_although_its_load_time_is_not_the_newest(lab):
    lab.source(config=WATCH)
    lab.batched("a")
    lab.load(loaded_at="2024-01-11 06:00")
    arrive(lab, "2024-01-10", "2024-01-11 12:00")
    dag = lab.dag()
    lab.run(dag=dag)

    lab.db.run("update raw.events set amount = 5, loaded_at = '2024-01-11 06:00:00.001' where id = 3")
    assert lab.run(dag=dag).built == {"a": [days(3)]}
    assert lab.rows("a") == lab.source_rows
