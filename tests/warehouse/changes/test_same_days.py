"""A day that comes out the same stops there."""

import json

import pytest

from metadag.errors import WarehouseError
from metadag.warehouse.tables import Tables
from support import history
from support.days import days
from support.duck import Duck
from support.lab import COPY, RAW, ref
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow

STAMPED = COPY.format(RAW).replace("amount", "amount, now() as built_at")


def restate(lab, day, amount):
    lab.sql(f"update @.events set amount = {amount} where id = {day}")


def test_only_the_readers_of_days_that_have_changed_are_built(lab):
    lab.batched("a", lookback=3)
    lab.batched("rolling", ref("a"), reads_days_before=1)
    lab.batched("total", ref("a"), ordered=True)
    lab.load()
    lab.run()
    assert lab.run().built == {"a": [days(7, 10)]}
    restate(lab, 3, 5)

    done = metadag(lab.folder, "run", "-s", "a", "--start-date", "2024-01-01", "--as-of", "2024-01-11", "--json")

    assert json.loads(done.stdout)["days"] == {"a": {"built": 10, "same": 9, "left": 0}}
    assert lab.run().built == {"a": [days(7, 10)], "rolling": [days(3, 4)], "total": [days(3, 10)]}
    assert lab.rows("rolling") == lab.rows("total") == lab.source_rows
    done = metadag(lab.folder, "run", "--as-of", "2024-01-11")
    assert "4 day(s) built, of which 4 came out the same; 26 left alone." in done.stdout


def test_the_later_days_of_an_ordered_model_are_left_when_a_day_comes_out_the_same(lab):
    lab.batched("a", ordered=True)
    lab.load()
    lab.run()

    lab.run(date="2024-01-03")

    assert [event["days"][0][1] - event["days"][0][0] for event in lab.events("a")] == [10 * 86400, 86400]


@pytest.mark.parametrize(
    ("keys", "stops"), [({}, False), ({"volatile_columns": "BUILT_AT"}, True), ({"fingerprint": "no"}, False)]
)
def test_a_load_time_is_a_change_unless_it_is_declared_volatile(lab, keys, stops):
    lab.batched("a", sql=STAMPED, lookback=1, **keys)
    lab.batched("b", ref("a"))
    lab.load()
    lab.run()

    assert ("b" not in lab.run().built) == stops
    assert ("Add volatile_columns: [built_at]" in metadag(lab.folder, "check").stdout) == (not keys)


def test_a_task_that_dies_between_the_write_and_the_record_hides_no_change(lab, monkeypatch):
    lab.batched("a", lookback=1)
    lab.batched("b", ref("a"))
    lab.load()
    lab.run()

    def die(*_):
        raise WarehouseError("The connection is gone.")

    for amount in (1, 7):
        restate(lab, 10, amount)
        with monkeypatch.context() as patched:
            patched.setattr(Tables, "contents", die)
            assert lab.run().failed == ["a.run"]
        assert (lab.run().built["b"], lab.rows("b")) == ([days(9, 10)], lab.source_rows)


def test_a_day_that_changes_and_changes_back_leaves_a_reader_of_the_change_stale(lab):
    lab.batched("a")
    lab.batched("b", ref("a"))
    lab.load()
    lab.run()
    restate(lab, 3, 5)
    lab.run(date="2024-01-03")
    restate(lab, 3, 1)
    lab.run(date="2024-01-03", select="a")

    assert (lab.run().built, lab.rows("b")) == ({"b": [days(3)]}, lab.source_rows)


def test_a_day_that_was_deleted_by_hand_counts_as_changed_when_it_is_asked_for(lab):
    lab.batched("a")
    lab.batched("b", ref("a"))
    lab.load()
    lab.run()
    lab.sql("delete from @.a where id = 8")
    lab.run(date="2024-01-08", select="b")

    lab.run(date="2024-01-08", select="a")

    assert (lab.run().built, lab.rows("b")) == ({"b": [days(8)]}, lab.source_rows)


def test_a_failed_day_that_comes_out_the_same_stays_failed(lab):
    lab.batched("a", columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 1}})
    lab.batched("b", ref("a"))
    lab.load()
    restate(lab, 3, "null")

    assert [lab.run().failed for _ in range(3)] == [["a.test"]] * 3
    assert len(lab.rows("b")) == 9


def test_plan_estimates_its_time_once_a_batch_has_been_timed(lab):
    lab.batched("a", sql=COPY.format(f"{RAW}, pg_sleep(0.3)"), days_max=5)
    lab.load()

    def plan(*flags):
        return metadag(lab.folder, "plan", "--as-of", "2024-01-16", *flags).stdout

    assert "No estimate for a" in plan()
    lab.run()

    seconds = [event["seconds"] for event in lab.events("a")]
    assert min(seconds) >= 0.3
    assert json.loads(plan("--json"))["models"][0]["estimated_seconds"] == round(sum(seconds) / 2, 1)


def test_only_changed_days_flow_on_duckdb(tmp_path):
    history.only_changed_days_flow_on(Duck(tmp_path / "duck"))


def test_a_failed_day_that_came_out_the_same_is_built_once_more_when_its_test_is_removed(lab):
    lab.batched("a", columns={"amount": ["not_null"]})
    lab.batched("b", ref("a"))
    lab.load()
    restate(lab, 3, "null")
    assert lab.run().failed == lab.run().failed == ["a.test"]
    restate(lab, 3, 1)
    lab.batched("a")

    assert (lab.run().state, lab.rows("b")) == ("success", lab.source_rows)


def test_a_volatile_column_is_tested_on_a_day_that_is_otherwise_the_same(lab):
    lab.batched("a", volatile_columns=["amount"], columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 1}})
    lab.load()
    lab.run()
    restate(lab, 3, "null")

    assert lab.run(date="2024-01-03").failed == ["a.test"]
