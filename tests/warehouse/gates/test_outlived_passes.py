"""A pass holds only for the rows and the test that it was given for."""

import pytest

from support.days import days, spoil
from support.lab import COPY, RAW, ref
from support.outcomes import failures, named

pytestmark = pytest.mark.without_airflow

PRESENT = {"amount": [named("not_null", "present")]}
NEWEST = {"testing": {"days_max": 1}}
JOINED = f"select a.id, a.date, rate as amount from {ref('a')} as a left join %s as rates using (id)"
RATES = "{{ source('raw', 'rates') }}"


@pytest.mark.parametrize(("materialized", "rates"), [("table", RATES), ("view", RATES), ("view", ref("dimension"))])
def test_a_null_from_a_joined_dimension_is_found_on_an_old_day(lab, materialized, rates):
    lab.load()
    lab.db.run("create table raw.rates as select id, 1 as rate from raw.events")
    lab.source({"name": "rates"})
    lab.batched("a")
    lab.model("dimension", f"select * from {RATES}")
    lab.model("joined", JOINED % rates, materialized, columns=PRESENT, meta=NEWEST)
    lab.model("mart", f"select * from {ref('joined')}")
    dag = lab.dag()
    assert lab.run("2024-01-10", dag).state == "success"

    lab.db.run("delete from raw.rates where id = 2")
    assert failures(lab.run(dag=dag)) == {"present": "2024-01-02"}
    assert lab.db.value("select count(*) from analytics.mart where amount is null") == 0


def test_a_new_row_is_tested_although_its_testing_date_column_is_old(lab):
    lab.load()
    old = "date '2020-01-01' as born"
    by_birth = {"testing": {"days_max": 1, "date_column": "born"}}
    lab.batched("a", sql=COPY.format(RAW).replace(" from", f", {old} from"), columns=PRESENT, meta=by_birth)
    lab.batched("b")
    for name, kind, columns in (("kept", "table", "*"), ("shown", "view", "*"), ("undated", "view", "id, amount")):
        tests = {"amount": [named("not_null", f"present_in_{name}")]}
        lab.model(name, f"select {columns}, {old} from {ref('b')}", kind, columns=tests, meta=by_birth)
    dag = lab.dag()
    assert lab.run("2024-01-10", dag).state == "success"

    spoil(lab, 10)
    assert failures(lab.run(dag=dag)) == {
        **dict.fromkeys(("present", "present_in_kept", "present_in_shown"), "2024-01-10"),
        "present_in_undated": None,
    }


def test_a_view_is_tested_whole_when_a_view_above_it_has_changed(lab):
    lab.load()
    lab.batched("a")
    lab.model("upper", f"select * from {ref('a')}", "view")
    lab.model("lower", f"select * from {ref('upper')}", "view", columns=PRESENT, meta=NEWEST)
    assert lab.run().state == "success"
    lab.model("upper", f"select id, date, case when id <> 2 then amount end as amount from {ref('a')}", "view")
    assert failures(lab.run()) == {"present": "2024-01-02"}


def test_a_test_that_is_made_stricter_is_untested_and_holds_its_readers(lab):
    def declare(most):
        lab.write("tests/singular.sql", f"select * from {ref('a')} where id > {most}")
        lab.write("tests/generic/small.sql", small)
        lab.configure(vars={"most": most})

    small = "{% test small(model) %} select * from {{ model }} where id > {{ var('most') }} {% endtest %}"
    lab.load()
    lab.batched("a")
    lab.batched("by_var", tests=[named("small", "is_small", {"meta": {"windowed": True}})], meta=NEWEST)
    lab.model("mart", f"select * from {ref('a')}")
    declare(10)
    assert lab.run().state == "success"

    declare(1)
    assert lab.status("a") == lab.status("by_var") == [(days(1, 10), "untested")]
    dag = lab.dag()
    assert "mart is waiting: the test singular of a has not run" in lab.run(dag=dag, select="mart").log
    assert failures(lab.run(dag=dag)) == {"singular": None, "is_small": "2024-01-02..2024-01-10"}


@pytest.mark.parametrize("tested", ["a", "shown"])
def test_the_days_of_a_failing_test_that_is_removed_are_built_once_more(lab, tested):
    def declare(**config):
        columns = {tested: {"amount": [named("not_null", "present", config)]}}
        lab.batched("a", columns=columns.get("a"), meta=NEWEST)
        lab.model("shown", f"select * from {ref('a')}", "view", columns=columns.get("shown"), meta=NEWEST)
        lab.model("mart", f"select * from {ref('shown')}")

    lab.load()
    spoil(lab, 3)
    declare()
    lab.run("2024-01-03")
    assert failures(lab.run()) == {"present": "2024-01-03"}

    spoil(lab, 3, amount=1)
    declare(enabled=False)
    dag = lab.dag()
    assert "as they were when the test present failed" in lab.run(dag=dag, select="mart").log
    assert lab.rows("mart") == lab.source_rows[:2]
    ended = lab.run(dag=dag)
    assert ended.built == {"a": [days(3)]}
    assert "The test present is gone, so its failure is dropped" in ended.log
    assert lab.rows("mart") == lab.source_rows
    assert lab.plan() == {}


def test_a_dropped_failure_before_the_start_date_holds_nothing(lab):
    lab.load()
    spoil(lab, 2)
    lab.batched("a", columns=PRESENT, meta=NEWEST)
    lab.model("mart", f"select * from {ref('a')} where id > 2")
    lab.run()
    lab.batched("a", start_date="2024-01-03")
    lab.run()
    assert lab.rows("mart") == lab.source_rows[2:]


def test_a_view_that_moves_values_across_days_is_tested_on_every_day(lab):
    lab.load()
    lab.batched("a")
    moved = {"shifted": "date + 1 as date, amount", "lagged": "date, lag(amount, 1, 0) over (order by date) as amount"}
    for name, columns in moved.items():
        tests = {"amount": [named("not_null", f"present_in_{name}")]}
        lab.model(name, f"select {columns} from {ref('a')}", "view", columns=tests, meta=NEWEST)
    lab.run()
    spoil(lab, 2)
    assert failures(lab.run(date="2024-01-02")) == {
        "present_in_shifted": "2024-01-03",
        "present_in_lagged": "2024-01-03",
    }


def test_a_test_or_view_that_a_variable_has_changed_sees_every_day(lab, monkeypatch):
    small = "{% test small(model) %} select * from {{ model }} where amount > {{ env_var('MOST', 5) }} {% endtest %}"
    lab.write("tests/generic/small.sql", small)
    lab.load()
    spoil(lab, 2, amount=5)
    lab.batched("a", tests=[named("small", "is_small", {"meta": {"windowed": True}})], meta=NEWEST)
    lab.batched("b")
    sql = f"select date, nullif(amount, {{{{ env_var('MOST', 5) }}}} + 1) as amount from {ref('b')}"
    lab.model("shown", sql, "view", columns=PRESENT, meta=NEWEST)
    assert lab.run().state == "success"
    monkeypatch.setenv("MOST", "4")
    assert failures(lab.run()) == {"is_small": "2024-01-02", "present": "2024-01-02"}


def test_a_failing_test_that_is_softened_names_the_days_that_keep_their_rows(lab):
    lab.load()
    spoil(lab, 2)
    whole = {"meta": {"windowed": False}}
    lab.batched("a", columns={"amount": [named("not_null", "present", whole)]}, days_max=5)
    lab.run()
    lab.batched("a", columns={"amount": [named("not_null", "present", {**whole, "where": "id > 3"})]}, days_max=5)
    assert f"passes now that it has been changed. a {days(1, 5)} still has the rows" in lab.run().log


def test_the_rows_that_failed_a_test_do_not_reach_the_mart_when_it_is_disabled(lab):
    def declare(**config):
        lab.batched("a", columns={"amount": [named("not_null", "present", config)]}, meta={"testing": {"days_max": 1}})

    lab.load()
    spoil(lab, 3)
    declare()
    lab.model("mart", f"select * from {ref('a')}")
    assert failures(lab.run()) == {"present": "2024-01-03"}

    spoil(lab, 3, amount=1)
    declare(enabled=False)
    ended = lab.run()
    assert lab.rows("a") == lab.rows("mart") == lab.source_rows
    assert ended.built == {"a": [days(3)]}
