"""A failed day holds only the days that read it, in the same run, and the run still ends failed."""

import json

import pytest

from support.days import FRAGILE, days, spoil
from support.lab import COPY, ref
from support.outcomes import asset_events, named

NOT_NULL = {"amount": ["not_null"]}
OWN_TASKS = """
from airflow.providers.standard.operators.empty import EmptyOperator

with DAG(dag_id) as dag:
    group = MetaTaskGroup("g", **config)
    group >> EmptyOperator(task_id="after_group")
    for name in "abc":
        group.tasks_map[f"model.lab.{name}"] >> EmptyOperator(task_id=f"after_{name}")
    group.tasks_map["model.lab.c"] >> EmptyOperator(task_id="tolerant", trigger_rule="none_failed")
    group.tasks_map["model.lab.c"] >> EmptyOperator(task_id="alert", trigger_rule="one_failed")
"""


def ids(lab, model):
    return [id for (id,) in lab.rows(model, "id")]


def chain(lab, **first):
    """Four days, through a view and an ephemeral model. The second is bad."""
    lab.batched("a", columns=NOT_NULL, **first)
    lab.model("shown", f"select * from {ref('a')}", "view")
    lab.batched("b", ref("shown"), columns=NOT_NULL)
    lab.model("inlined", f"select * from {ref('b')}", "ephemeral")
    lab.batched("c", ref("inlined"))
    lab.model("mart", f"select * from {ref('c')}")
    lab.load(last="2024-01-04")
    spoil(lab, 2)


def test_good_days_go_all_the_way_down_but_no_table_and_no_task_of_the_users_starts(lab):
    chain(lab)
    dag = lab.dag(body=OWN_TASKS)

    ended = lab.run("2024-01-05", dag)

    assert (ended.state, ended.failed) == ("failed", ["g.a.test"])
    assert (ids(lab, "b"), ids(lab, "c"), lab.exists("mart")) == ([1, 3, 4], [1, 3, 4], False)
    own = {id: state for id, state in ended.states.items() if not id.startswith("g.")}
    assert own.pop("alert") == "success"
    assert set(own.values()) <= {"upstream_failed", "skipped"}
    assert sorted(asset_events(lab)) == [
        (f"metadag://lab/{m}", [days(1), days(3, 4)]) for m in ("a", "b", "c", "shown")
    ]

    accepted = lab.run("2024-01-05", dag, accept={"model": "a", "reason": "Known."})

    assert accepted.failed == ["g.b.test"]
    assert sorted(asset_events(lab)[4:]) == [(f"metadag://lab/{m}", [days(2)]) for m in ("a", "shown")]

    spoil(lab, 2, 1)
    mended = lab.run("2024-01-05", dag, date="2024-01-02")

    assert mended.state == "success"
    assert {id for id, state in mended.states.items() if state != "success"} == {"alert"}
    assert lab.rows("mart") == lab.source_rows


@pytest.mark.parametrize("fault", ["batch", "whole", "own task"])
def test_any_other_failure_stops_all_below_it_and_fails_the_run(lab, fault):
    lab.batched("a", sql=FRAGILE, columns=NOT_NULL, days_max=2)
    lab.model("inlined", f"select * from {ref('a')}", "ephemeral")
    lab.batched("b", ref("inlined"))
    lab.batched("c", ref("b"))
    lab.load(last="2024-01-04")
    body = OWN_TASKS
    if fault == "batch":
        spoil(lab, 2, 0)
    elif fault == "whole":
        lab.write("tests/never.sql", f"select * from {ref('a')}")
    else:
        body += "    task(task_id='own')(lambda: 1 / 0)() >> dag.get_task('g.inlined_run')"

    ended = lab.run("2024-01-05", lab.dag(body=body))

    assert (ended.state, len(ended.failed), lab.exists("b")) == ("failed", 1, False)
    assert [ended.states[id] for id in ("after_group", "tolerant")] == ["upstream_failed"] * 2
    assert (ended.states["after_c"] != "success", ended.states["alert"]) == (True, "success")


@pytest.mark.without_airflow
@pytest.mark.parametrize(
    ("conf", "failed"),
    [
        ({"select": "shown+"}, ["shown_run"]),
        ({"select": "b+"}, ["b.test"]),
        ({"select": "b+", "start_date": "2024-01-01"}, ["b.test"]),
        ({"start_date": "2024-01-01"}, ["a.test"]),
    ],
)
def test_a_run_without_the_failed_test_or_with_dates_builds_the_good_days_and_fails(lab, conf, failed):
    chain(lab)
    lab.run("2024-01-05", select="a shown")

    ended = lab.run("2024-01-05", **conf)

    assert (ended.failed, ids(lab, "c"), lab.exists("mart")) == (failed, [1, 3, 4], False)
    assert f"b {days(2)} is blocked: the test not_null on amount of a failed for {days(2)}" in ended.log


@pytest.mark.without_airflow
def test_the_days_before_a_bad_one_flow_through_an_ordered_model_in_a_run_with_dates(lab):
    lab.batched("a", columns=NOT_NULL)
    lab.batched("b", ref("a"), ordered=True)
    lab.batched("c", ref("b"))
    lab.batched("d", ref("c"))
    lab.load(last="2024-01-05")
    spoil(lab, 3)

    ended = lab.run("2024-01-06", start_date="2024-01-01")

    assert (ended.failed, ids(lab, "d")) == (["a.test"], [1, 2])


def test_a_test_of_two_models_that_fails_for_a_day_of_one_spares_the_readers_of_the_other(lab):
    lab.model("codes", "select 1 as code")
    lab.model("copy", f"select * from {ref('codes')}")
    lab.batched("a", columns={"amount": [named("relationships", "known", to="ref('codes')", field="code")]})
    lab.batched("b", sql=COPY.format(f"{ref('a')} cross join {ref('codes')}"))
    lab.model("mart", f"select * from {ref('a')}")
    lab.load(last="2024-01-03")
    spoil(lab, 2, 7)

    ended = lab.run("2024-01-04")

    assert (ended.state, ended.failed) == ("failed", ["known_test"])
    assert (lab.rows("copy", "code"), ids(lab, "b"), lab.exists("mart")) == ([(1,)], [1, 3], False)


def test_a_failed_day_whose_test_is_gone_is_announced_only_once_it_is_built_again(lab):
    lab.batched("a", columns=NOT_NULL)
    lab.load(last="2024-01-03")
    spoil(lab, 2)
    lab.run("2024-01-04")
    lab.batched("a")
    lab.sql("update @.events set amount = 2 where id = 3")

    lab.run("2024-01-04", date="2024-01-03")
    lab.run("2024-01-04")

    assert [its for _, its in asset_events(lab)] == [[days(1), days(3)], [days(3)], [days(2)]]


def test_a_failure_callback_gets_the_causes_without_rows(lab, tmp_path):
    chain(lab)
    body = f"""
    import json, pathlib
    from metadag import failure_causes

    def alert(context):
        pathlib.Path({str(tmp_path / "told")!r}).write_text(json.dumps(failure_causes(context)))

    dag = MetaDag(dag_id=dag_id, **config, default_args={{"on_failure_callback": alert}})
    """

    lab.run("2024-01-05", lab.dag(body=body))

    (cause,) = json.loads((tmp_path / "told").read_text())
    assert [cause[key] for key in ("model", "first", "test", "failing_rows", "sample")] == [
        *("a", "2024-01-02", "not_null on amount", 1, [])
    ]
    assert [(hold["model"], hold["first"]) for hold in cause["holds"]] == [
        *(("b", "2024-01-02"), ("c", "2024-01-02"), ("mart", None))
    ]
    assert lab.db.run(cause["query"]) == [lab.source_rows[1]]
