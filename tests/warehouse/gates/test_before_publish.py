"""New rows are tested aside, and only the days that pass are written."""

import pytest

from metadag.cli import options
from metadag.execution import explaining
from metadag.execution.run import open_run
from metadag.periods import ALL_DAYS
from support import publishing
from support.days import built_windows, days
from support.duck import Duck
from support.lab import COPY, RAW, ref
from support.outcomes import asset_events, failures, named, ran
from support.publishing import ASIDE, STRATEGIES, amounts, beside, insert

NOT_NULL = {"amount": ["not_null"]}
WINDOWED = {"testing": {"before_publish": True, "days_max": 1}}


@pytest.fixture(params=["postgres", "duckdb"])
def any_lab(request, tmp_path):
    return Duck(tmp_path / "duck") if request.param == "duckdb" else request.getfixturevalue("step_lab")


def why(lab, model):
    with lab.session() as session:
        run = open_run(session, options.request({"as_of": "2024-01-04"}), session.project.nodes)
        return explaining.why(run, session.project.nodes[f"model.lab.{model}"], ALL_DAYS, 5)["causes"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_only_passing_days_are_published(any_lab, strategy):
    needs_key = strategy == "microbatch" and not isinstance(any_lab, Duck)
    publishing.only_passing_days_are_published(any_lab, strategy, **({"unique_key": "id"} if needs_key else {}))


def test_a_table_is_published_whole_or_not_at_all(any_lab):
    publishing.a_table_is_published_whole_or_not_at_all(any_lab)


def test_rows_are_tested_in_the_types_of_their_contract(step_lab):
    publishing.rows_are_tested_in_the_types_of_their_contract(step_lab)


def test_under_airflow_tables_go_on_the_passed_days_are_announced_and_an_accepted_day_is_published(lab):
    lab.batched("a", columns=NOT_NULL, meta=ASIDE, days_max=2)
    lab.batched("b", ref("a"))
    lab.model("mart", f"select * from {ref('b')}")
    insert(lab, (1, 1, 1), (2, 2, None), (3, 3, 1))
    dag = lab.dag()

    ended = lab.run("2024-01-04", dag)

    assert (ended.state, ended.failed, amounts(lab, "mart")) == ("failed", ["a.test"], {1: 1, 3: 1})
    assert ("metadag://lab/a", [days(1), days(3)]) in asset_events(lab)
    assert lab.status("b", "2024-01-04")[1] == (days(2), "missing", "blocked")
    (cause,) = why(lab, "mart")
    assert (cause["model"], cause["first"], cause["failing_rows"]) == ("a", "2024-01-02", 1)
    assert cause["sample"] == [{"id": 2, "date": "2024-01-02", "amount": None}]
    assert [(days["model"], days["first"]) for days in (*cause["withheld"], *cause["holds"])] == [
        *(("a", "2024-01-02"), ("b", "2024-01-02"))
    ]

    lab.run("2024-01-04", dag, accept={"model": "a", "date": "2024-01-02", "reason": "Known."}, select="mart")
    assert lab.status("a", "2024-01-04")[1] == (days(2), "passed", "withheld", "accepted")

    assert lab.run("2024-01-04", dag).state == "success"
    assert (lab.rows("mart"), beside(lab)) == (lab.source_rows, [])
    assert lab.status("a", "2024-01-04")[1] == (days(2), "passed", "accepted")
    assert lab.run("2024-01-04", dag).built == {}


@pytest.mark.parametrize("conf", [{}, {"start_date": "2024-01-01"}])
def test_of_two_days_with_one_key_the_published_one_stays(step_lab, conf):
    lab = step_lab
    lab.batched("a", columns={"id": ["unique"]}, meta=ASIDE)
    insert(lab, (1, 1, 1))
    lab.run("2024-01-02")
    insert(lab, (1, 2, 5), (3, 3, 1))

    ended = lab.run("2024-01-04", **conf)

    assert (failures(ended), amounts(lab, "a")) == ({"unique on id": "2024-01-02"}, {1: 1, 3: 1})
    assert [cause["sample"] for cause in why(lab, "a")] == [[{"unique_field": 1, "n_records": 2}]]
    assert lab.status("a", "2024-01-04") == [(days(1), "passed"), (days(2), "failed", "withheld"), (days(3), "passed")]


def test_a_singular_test_sees_the_table_as_it_would_be_and_its_failure_withholds_the_batch(step_lab):
    lab = step_lab
    lab.batched("a", columns=NOT_NULL, meta=ASIDE, days_max=2)
    lab.write("tests/under_ten.sql", f"select sum(amount) from {ref('a')} having sum(amount) >= 10")
    insert(lab, (1, 1, 4), (2, 2, 4), (3, 3, 1), (4, 4, 1))
    assert ran(lab.run("2024-01-03")) == ["not_null on amount"]
    # The old rows of its own days do not count twice.
    assert lab.run("2024-01-03", start_date="2024-01-01").state == "success"

    assert (failures(lab.run("2024-01-05")), amounts(lab, "a")) == ({"under_ten": None}, {1: 4, 2: 4})
    assert lab.status("a", "2024-01-05")[1:] == [(days(3, 4), "failed", "withheld")]
    (cause,) = why(lab, "a")
    assert (cause["first"], cause["withheld"][0]["first"], cause["sample"]) == (None, "2024-01-03", [{"sum": 10}])

    assert lab.run("2024-01-05", accept={"model": "a", "reason": "Known."}).state == "success"
    assert lab.rows("a") == lab.source_rows


def test_the_sql_and_each_hook_run_once_and_grants_indexes_and_the_contract_hold(step_lab):
    lab = step_lab
    lab.sql("create sequence rows_made; create table hooks (name text, first date, last date)")
    hook = "insert into hooks values ('{}', {{{{ metadag.window_start() }}}}, {{{{ metadag.window_end() }}}})".format
    lab.batched(
        "a",
        sql=COPY.format(RAW).replace("amount", "amount, nextval('rows_made') as made"),
        meta=ASIDE,
        config={
            **{"pre_hook": hook("pre"), "post_hook": hook("post"), "on_schema_change": "fail"},
            **{"grants": {"select": ["public"]}, "indexes": [{"columns": ["date"]}], "contract": {"enforced": True}},
        },
    )
    columns = [
        {"name": name, "data_type": kind} for name, kind in [("id", "int"), ("date", "date"), ("made", "bigint")]
    ]
    columns.append(
        {"name": "amount", "data_type": "int", "constraints": [{"type": "not_null"}], "data_tests": ["not_null"]}
    )
    described = lab.read("models/a.yml")
    described["models"][0]["columns"] = columns
    lab.write("models/a.yml", described)
    insert(lab, (1, 1, 1), (2, 2, None), (3, 3, 1))

    assert lab.run("2024-01-04").failed == ["a.test"]

    assert (built_windows(lab, "a"), lab.sql("select last_value from rows_made")) == ([days(1), days(3)], [(3,)])
    ran_hooks = lab.sql("select name, cast(first as text), cast(last as text) from hooks")
    assert ran_hooks == [(name, "2024-01-01", "2024-01-04") for name in ("pre", "post")]
    assert lab.sql("select has_table_privilege('public', '@.a', 'select')") == [(True,)]
    assert lab.sql("select count(*) from pg_indexes where tablename = 'a'") == [(1,)]
    assert lab.sql("select attnotnull from pg_attribute where attrelid = '@.a'::regclass and attname = 'amount'") == [
        (True,)
    ]


@pytest.mark.parametrize(
    ("config", "columns"),
    [
        ({"incremental_strategy": "replace_window", "on_schema_change": "append_new_columns"}, "7 as more"),
        ({"incremental_strategy": "replace_window", "on_schema_change": "sync_all_columns"}, "7 as more"),
        ({"incremental_strategy": "replace_window"}, "amount + 0.4 as amount, 7 as more"),
        ({"incremental_strategy": "merge", "on_schema_change": "append_new_columns"}, "7 as more"),
        ({"incremental_strategy": "merge", "merge_exclude_columns": ["date"]}, "amount"),
        ({"incremental_strategy": "merge", "merge_update_columns": ["date"]}, "amount"),
        (
            {"incremental_strategy": "merge", "incremental_predicates": ["DBT_INTERNAL_DEST.date > '2024-01-01'"]},
            "amount",
        ),
        ({"incremental_strategy": "delete+insert", "incremental_predicates": ["date > '2024-01-01'"]}, "amount"),
        ({"incremental_strategy": "delete+insert", "unique_key": "mod(id, 2)"}, "amount"),
    ],
)
def test_the_tests_see_just_the_rows_that_the_table_then_has(step_lab, config, columns):
    lab, config = step_lab, {"unique_key": "id", **config}
    lab.batched("a", meta=ASIDE, config=config)
    copy = "{% if execute %}{% do run_query('drop table if exists seen; create table seen as select * from ' ~ ref('a')"
    lab.write("tests/copies.sql", f"{copy} ~ '; commit') %}}{{% endif %}} select * from {ref('a')} where false")
    insert(lab, (1, 1, 1), (2, 2, 2), (3, 2, 3))
    lab.run("2024-01-03")
    lab.batched("a", sql=COPY.format(RAW).replace("amount", columns), meta=ASIDE, config=config)
    insert(lab, (1, 3, 10), (2, 3, 20), (6, 3, 60))

    ended = lab.run("2024-01-04")

    assert (ended.state, ran(ended)) == ("success", []), ended.log
    assert days(3) in built_windows(lab, "a")
    seen, published = (
        lab.sql(f"select cast(to_jsonb(t) as text) from {name} as t order by 1") for name in ("seen", "@.a")
    )
    assert seen == published


@pytest.mark.parametrize(
    ("config", "published"),
    [
        ({"severity": "warn"}, [1, 2, 3, 4]),
        ({"where": "id > 3"}, [1, 2, 3, 4]),
        ({"error_if": ">2"}, [1, 2, 3, 4]),
        ({"error_if": ">1"}, []),
        ({"fail_calc": "count(*) / 3"}, [1, 2, 3, 4]),
        ({"limit": 1}, [1, 4]),
    ],
)
def test_a_tests_config_means_what_it_does_in_dbt(step_lab, config, published):
    lab = step_lab
    lab.batched("a", columns={"amount": [named("not_null", "present", config)]}, meta=ASIDE)
    insert(lab, (1, 1, 1), (2, 2, None), (3, 3, None), (4, 4, 1))

    ended = lab.run("2024-01-05")

    assert (list(amounts(lab, "a")) if lab.exists("a") else []) == published
    assert ended.failed == ([] if len(published) == 4 else ["a.test"])
    assert ("present of a warns" in ended.log) == (config in ({"severity": "warn"}, {"error_if": ">2"}))


@pytest.mark.parametrize("kind", ["table", "view"])
def test_stored_failures_are_those_of_the_withheld_rows(step_lab, kind):
    lab = step_lab
    lab.batched(
        "a", columns={"amount": [named("not_null", "present", {"store_failures_as": kind})]}, meta=ASIDE, days_max=2
    )
    insert(lab, (1, 1, 1), (2, 2, 1), (3, 3, None), (4, 4, 1))

    assert lab.run("2024-01-05").failed == ["a.test"]

    assert lab.sql("select id from analytics_dbt_test__audit.present") == [(3,)]


def test_a_test_that_cannot_run_publishes_nothing_and_why_says_so(step_lab):
    lab = step_lab
    lab.batched("a", columns={"amount": [named("not_null", "present", {"where": "1 / (id - 2) < 5"})]}, meta=ASIDE)
    insert(lab, (1, 1, 1), (2, 2, None))
    lab.run("2024-01-02")

    ended = lab.run("2024-01-04")

    assert (ended.failed, amounts(lab, "a"), beside(lab)) == (["a.run"], {1: 1}, [])
    assert ["could not run" in cause["note"] for cause in why(lab, "a")] == [True]


def test_an_ordered_model_stops_at_a_new_withheld_day_and_goes_on_from_an_old_one(step_lab):
    lab = step_lab
    earlier = "(select coalesce(sum(amount), 0) from {{ this }} where date < {{ metadag.window_start() }})"
    before = f"{{% if is_incremental() %}} {earlier} {{% else %}} 0 {{% endif %}}"
    total = f"amount, cast({before} + sum(amount) over (order by date) as int) as total"
    lab.batched(
        "a", sql=COPY.format(RAW).replace("amount", total), columns=NOT_NULL, meta=ASIDE, ordered=True, days_max=3
    )
    insert(lab, *((day, day, None if day == 2 else 1) for day in range(1, 6)))

    ended = lab.run("2024-01-06", start_date="2024-01-01")

    assert (ended.failed, lab.rows("a", "total"), len(lab.events("a", "withheld"))) == (["a.test"], [(1,)], 1)

    lab.sql("update @.events set amount = 1")
    lab.run("2024-01-06")
    lab.sql("update @.events set amount = null where id = 2")

    assert lab.run("2024-01-06", start_date="2024-01-01").failed == ["a.test"]
    assert lab.rows("a", "total") == [(total,) for total in range(1, 6)]

    builds = built_windows(lab, "a")
    assert lab.run("2024-01-06").failed == ["a.test"]
    assert built_windows(lab, "a") == builds


def test_a_model_that_its_test_reads_is_built_first(step_lab):
    lab = step_lab
    lab.batched("a", columns={"id": [named("relationships", "known", to="ref('z')", field="id")]}, meta=ASIDE)
    lab.model("y", f"select * from {RAW} where id <> 2")
    lab.model("z", f"select * from {ref('y')}")
    insert(lab, (1, 1, 1), (2, 2, 1))
    assert "its tests read z. Run that first" in lab.run("2024-01-03", select="a").log

    assert (lab.run("2024-01-03").failed, amounts(lab, "a")) == (["known_test"], {1: 1})


def test_a_test_that_has_passed_aside_runs_again_only_where_it_would_see_more(step_lab):
    lab = step_lab
    tests = {"amount": [named("not_null", "present")], "id": [named("unique", "single")]}
    lab.batched("a", columns=tests, meta=WINDOWED)
    lab.load()
    assert ran(lab.run("2024-01-03")) == ["present", "single"]
    assert ran(lab.run("2024-01-04")) == []
    assert lab.status("a", "2024-01-04") == [(days(1, 3), "passed")]

    lab.batched("a", columns=tests, meta=ASIDE)
    lab.run("2024-01-05")
    assert ran(lab.run("2024-01-06")) == ["present", "single"]


def test_a_full_refresh_and_a_long_name_and_turning_it_off(step_lab):
    lab, name = step_lab, "a" * 50
    lab.batched(name, columns=NOT_NULL, meta=ASIDE, days_max=1)
    insert(lab, (1, 1, 1), (2, 2, 1))
    lab.run("2024-01-03")
    lab.sql("update @.events set amount = case when id = 1 then 5 end")

    assert lab.run("2024-01-03", full_refresh=True).failed == [f"{name}.test"]
    assert (amounts(lab, name), len(beside(lab))) == ({1: 5}, 1)

    lab.batched(name, columns=NOT_NULL, days_max=1)
    assert lab.run("2024-01-03").failed == [f"{name}.test"]
    assert (amounts(lab, name), beside(lab)) == ({1: 5, 2: None}, [])


def test_a_later_day_that_a_rebuild_overwrites_is_withheld_once_and_mended_later(step_lab):
    lab, merge = step_lab, {"incremental_strategy": "merge", "unique_key": "id"}
    lab.batched("a", columns=NOT_NULL, meta=ASIDE, config=merge, days_max=1)
    insert(lab, (1, 1, 1), (1, 3, 50))
    lab.run("2024-01-04")
    insert(lab, (2, 3, None))

    assert (lab.run("2024-01-04", date="2024-01-01").failed, len(lab.events("a", "withheld"))) == (["a.test"], 1)

    lab.sql("update @.events set amount = 2 where id = 2")
    assert (lab.run("2024-01-04").state, amounts(lab, "a")) == ("success", {1: 50, 2: 2})


def test_accepting_one_row_with_a_bad_value_does_not_let_more_of_them_through(step_lab):
    lab = step_lab
    lab.batched("a", columns={"amount": [named("accepted_values", "known", values=[1])]}, meta=ASIDE)
    insert(lab, (1, 1, 1), (2, 2, 9))
    lab.run("2024-01-03")
    insert(lab, (3, 2, 9))

    ended = lab.run("2024-01-03", accept={"model": "a", "reason": "One row."})

    assert (ended.failed, amounts(lab, "a")) == (["a.test"], {1: 1})


def test_tests_that_cannot_pass_aside_say_what_to_do(step_lab):
    lab, complete = step_lab, f"select id from {RAW} except select id from {ref('a')}"
    lab.batched("a", columns=NOT_NULL, meta=ASIDE, days_max=1)
    lab.write("tests/complete.sql", complete)
    lab.write("tests/positive.sql", f"select a.id from {ref('a')} where a.amount < 0")
    insert(lab, (1, 1, 1), (2, 2, 1))
    assert "Write `as a` after it" in lab.run("2024-01-03").log

    lab.write("tests/positive.sql", f"select a.id from {ref('a')} as a where a.amount < 0")
    assert "give it the meta `before_publish: false`" in lab.run("2024-01-03").log

    lab.write("tests/complete.sql", "{{ config(meta={'before_publish': false}) }} " + complete)
    ended = lab.run("2024-01-03")
    assert (ended.state, "complete" in ran(ended), amounts(lab, "a")) == ("success", True, {1: 1, 2: 1})
