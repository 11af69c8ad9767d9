"""Which rows a test sees, and which days its failure is pinned to."""

import re

import pytest

from support.lab import RAW, ref
from support.outcomes import failures, named

pytestmark = pytest.mark.without_airflow

NEWEST_TWO = {"unique_key": ["id"], "testing": {"days_max": 2}}
POSITIVE = """
{% test positive(model, column_name) %}
select * from {{ model }} where not coalesce({{ column_name }} > 0, false)
{% endtest %}"""


def test_every_day_written_is_tested_however_far_behind_the_newest(lab):
    lab.batched("clean", tests=[named("metadag.unique_key_meta", "one_row_a_key")], meta=NEWEST_TWO)
    lab.model("mart", f"select * from {ref('clean')}")
    lab.load()
    lab.load("2024-01-02", "2024-01-02")
    dag = lab.dag()

    early_in_the_batch = lab.run(dag=dag)

    assert failures(early_in_the_batch) == {"one_row_a_key": "2024-01-02"}
    assert early_in_the_batch.state == "failed"
    assert early_in_the_batch.states["mart_run"] == "upstream_failed"
    assert "2 failing row(s)" in early_in_the_batch.log
    query = re.search(r"This query shows the rows:\n(.*?)\nThe test", early_in_the_batch.log, re.DOTALL)[1]
    assert lab.db.run(query) == [(2, 2)]
    assert lab.status("clean") == [
        ("2024-01-01..2024-01-01", "passed"),
        ("2024-01-02..2024-01-02", "failed"),
        ("2024-01-03..2024-01-10", "passed"),
    ]

    lab.db.run("truncate raw.events")
    lab.load()
    mended = lab.run(dag=dag)

    assert mended.built == {"clean": ["2024-01-02..2024-01-02"]}
    assert lab.rows("mart") == lab.source_rows

    lab.load("2024-01-04", "2024-01-04")
    assert failures(lab.run(dag=dag, date="2024-01-04")) == {"one_row_a_key": "2024-01-04"}
    assert len(lab.rows("mart")) == 10


def test_a_window_spares_old_days_and_never_weakens_a_test(lab):
    lab.write("tests/generic/positive.sql", POSITIVE)
    lab.write("tests/singular.sql", f"select * from {ref('clean')} where amount is null")
    lab.batched(
        "clean",
        meta=NEWEST_TWO,
        tests=[named("metadag.unique_key_meta", "key_meta")],
        columns={
            "id": [
                named("unique", "unique_id"),
                named("relationships", "known", to="source('raw', 'events')", field="id"),
            ],
            "date": [named("unique", "unique_date")],
            "amount": [
                named("not_null", "present"),
                named("accepted_values", "accepted", values=[1]),
                named("positive", "opted_in", {"meta": {"windowed": True}}),
                named("positive", "of_unknown_kind"),
                named("not_null", "opted_out", {"meta": {"windowed": False}}),
                named("not_null", "with_threshold", {"error_if": ">1", "warn_if": ">1"}),
            ],
        },
    )
    lab.load()
    dag = lab.dag()
    assert lab.run(dag=dag).state == "success"
    # Nothing records these writes, so only a test that reads the whole table can see them.
    lab.db.run(
        "insert into analytics.clean values (-1, '2024-01-01', null), (-2, '2024-01-01', null), (-3, '2024-01-02', 5)"
    )
    lab.db.run("insert into raw.events values (3, '2024-01-11', 1)")

    assert failures(lab.run("2024-01-12", dag)) == {
        "of_unknown_kind": None,
        "opted_out": None,
        "with_threshold": None,
        "singular": None,
        "unique_id": "2024-01-11",
        "key_meta": "2024-01-11",
    }


def test_a_failure_on_a_view_or_table_rebuilds_its_days_in_the_batched_model_above(lab):
    lab.batched("clean")
    for name in ("view", "table"):
        columns = {"amount": [named("not_null", f"present_in_{name}")]}
        lab.model(f"a_{name}", f"select * from {ref('clean')}", name, columns=columns, meta=NEWEST_TWO)
    lab.load()
    lab.db.run("update raw.events set amount = null where id in (3, 4, 7)")
    dag = lab.dag()

    days = "2024-01-03..2024-01-04, 2024-01-07"
    assert failures(lab.run(dag=dag)) == {"present_in_view": days, "present_in_table": days}

    lab.db.run("update raw.events set amount = 1")
    mended = lab.run(dag=dag)

    assert mended.built == {"clean": ["2024-01-03..2024-01-04", "2024-01-07..2024-01-07"]}
    assert mended.state == "success"
    assert lab.rows("a_table") == lab.source_rows
    assert lab.status("a_view") == [("2024-01-01..2024-01-10", "passed")]


def test_filters_add_up_and_rows_without_a_day_are_always_tested(lab):
    def present(name, **config):
        return {"amount": [named("not_null", name, config)]}

    everything = f"select * from {RAW}"
    narrowed = {"testing": {"days_max": 2, "where": "id <> 9 -- a known gap"}}
    lab.model(
        "dated", f"{everything} where id > 0", "view", columns=present("filtered", where="id <> 8"), meta=narrowed
    )
    lab.model("undated", f"{everything} where id < 8", "view", columns=present("of_no_day"), meta=NEWEST_TWO)
    by_time = {"testing": {"days_max": 2, "date_column": "loaded_at"}}
    lab.model("timed", f"{everything} where id = 10", "view", columns=present("by_timestamp"), meta=by_time)
    lab.load(loaded_at="2024-01-05 23:59:59+00")
    lab.db.run("update raw.events set amount = null where id >= 8; insert into raw.events values (0, null, null)")

    assert failures(lab.run()) == {"filtered": "2024-01-10", "of_no_day": None, "by_timestamp": "2024-01-05"}


def test_days_between_two_runs_are_tested_on_a_view_of_a_source(lab):
    lab.model(
        "staged", f"select * from {RAW}", "view", columns={"amount": [named("not_null", "present")]}, meta=NEWEST_TWO
    )
    lab.load()
    dag = lab.dag()
    assert lab.run(dag=dag).state == "success"
    lab.load("2024-01-11", "2024-01-20")
    lab.db.run("update raw.events set amount = null where id in (1, 12)")

    assert failures(lab.run("2024-01-21", dag)) == {"present": "2024-01-12"}


def test_a_test_that_is_made_stricter_sees_the_old_days_again(lab):
    def declare(severity, **conditions):
        lab.batched(
            "clean",
            tests=[named("metadag.row_conditions", "conditions")],
            columns={"amount": [named("not_null", "present", {"severity": severity})]},
            meta={"testing": {"days_max": 2, "row_conditions": {"known": "id > 0", **conditions}}},
        )

    declare("warn")
    lab.load()
    lab.db.run("update raw.events set amount = null where id = 2")
    assert lab.run().state == "success"

    declare("error", added="id <> 4")

    assert failures(lab.run()) == {"present": "2024-01-02", "conditions": "2024-01-04"}
