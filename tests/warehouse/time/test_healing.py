"""Outages, failed batches and late loaders leave no hole."""

from support.days import FRAGILE, built_windows, days, spoil
from support.lab import ref


def test_runs_of_any_number_of_batches_fill_what_an_outage_or_a_date_far_ahead_left(lab):
    lab.batched("a", days_max=1)
    lab.load()
    dag = lab.dag()
    assert lab.run("2024-01-04", dag).built == {"a": [days(1), days(2), days(3)]}

    idle = lab.run("2024-01-04", dag)
    assert (idle.state, idle.built) == ("success", {})

    assert lab.run("2024-01-10", dag, date="2024-01-09").built == {"a": [days(9)]}
    assert lab.run("2024-01-10", dag).built == {"a": [days(day) for day in range(4, 9)]}
    assert lab.rows("a") == lab.source_rows[:9]


def test_the_next_run_builds_a_failed_batch_alone_and_then_what_reads_it(lab):
    lab.batched("a", sql=FRAGILE, days_max=2)
    lab.batched("b", ref("a"))
    lab.load(last="2024-01-08")
    spoil(lab, 3, amount=0)
    dag = lab.dag()
    broken = lab.run("2024-01-09", dag)
    assert (broken.state, broken.batches("a", "failed")) == ("failed", [days(3, 4)])
    assert broken.built == {"a": [days(1, 2), days(5, 6), days(7, 8)]}

    spoil(lab, 3, amount=1)
    assert lab.run("2024-01-09", dag).built == {"a": [days(3, 4)], "b": [days(1, 8)]}
    assert lab.rows("b") == lab.source_rows


def test_an_ordered_model_writes_nothing_past_a_failed_batch(lab):
    lab.batched("a", sql=FRAGILE, days_max=2, ordered=True)
    lab.load(last="2024-01-06")
    spoil(lab, 3, amount=0)
    dag = lab.dag()
    assert lab.run("2024-01-07", dag).state == "failed"
    assert lab.rows("a", "id") == [(1,), (2,)]

    spoil(lab, 3, amount=1)
    assert lab.run("2024-01-07", dag).state == "success"
    assert built_windows(lab, "a") == [days(1, 2), days(3, 4), days(5, 6)]
    assert lab.rows("a") == lab.source_rows


def test_a_failed_reload_keeps_the_old_rows_and_a_good_one_drops_those_deleted_at_the_source(lab):
    lab.batched("a", sql=FRAGILE)
    lab.load(last="2024-01-04")
    lab.db.run("insert into raw.events values (99, '2024-01-02', 1)")
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    before = lab.source_rows

    lab.db.run("delete from raw.events where id in (99, 3)")
    spoil(lab, 2, amount=0)
    assert lab.run("2024-01-05", dag, start_date="2024-01-02", days_max=2).failed == ["a.run"]
    assert lab.rows("a") == before

    spoil(lab, 2, amount=1)
    assert lab.run("2024-01-05", dag).built == {"a": [days(2, 3)]}
    assert lab.rows("a", "id") == [(1,), (2,), (4,)]


def test_days_that_a_loader_missed_are_filled_when_it_is_back(lab):
    lab.batched("a", days_max=1, retry_empty_days=0)
    lab.load(last="2024-01-01")
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    assert lab.status("a", "2024-01-05") == [(days(1), "passed"), (days(2, 4), "passed", "empty")]

    lab.load("2024-01-02", "2024-01-05")
    # These rows come after the empty days, but say nothing about them.
    lab.run("2024-01-06", dag, date="2024-01-05")
    assert lab.run("2024-01-06", dag).built == {"a": [days(2), days(3), days(4)]}
    assert lab.rows("a") == lab.source_rows


def test_a_day_that_arrives_after_its_successor_flows_down_and_an_old_gap_is_left_alone(lab):
    lab.batched("a", retry_empty_days=3)
    lab.batched("b", ref("a"), retry_empty_days=0)
    lab.load()
    lab.db.run("delete from raw.events where id in (2, 8, 9)")
    dag = lab.dag()
    lab.run(dag=dag)

    lab.load("2024-01-09", "2024-01-09")
    assert lab.run(dag=dag).built == {"a": [days(8, 9)], "b": [days(9)]}
    assert lab.rows("b") == lab.source_rows


def test_today_is_built_again_until_a_run_has_seen_it_complete(lab):
    lab.batched("a", days_back_from_today=0)
    lab.load(last="2024-01-03")
    dag = lab.dag()
    assert lab.run("2024-01-03", dag).built == {"a": [days(1, 3)]}

    lab.load("2024-01-03", "2024-01-04")
    assert lab.run("2024-01-04", dag).built == {"a": [days(3, 4)]}
    assert lab.rows("a") == lab.source_rows
    assert lab.plan("2024-01-04") == {"a": [(days(4), "incomplete")]}


def test_the_lookback_also_covers_the_days_that_an_outage_made_it_miss(lab):
    lab.batched("a", lookback=2)
    lab.load()
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    assert lab.plan("2024-01-06") == {"a": [(days(3, 5), "missing")]}

    lab.db.run("update raw.events set amount = 2")
    assert lab.run("2024-01-11", dag).built == {"a": [days(3, 10)]}
    assert [amount for *_, amount in lab.rows("a")] == [1] * 2 + [2] * 8
    assert lab.plan("2024-01-11") == {"a": [(days(8, 10), "lookback")]}
