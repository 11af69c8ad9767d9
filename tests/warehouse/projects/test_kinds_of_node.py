"""Snapshots, unit tests, hooks and the materializations that are not batched."""

from collections import Counter

from support.lab import COPY, RAW, ref

OWN_MATERIALIZATION = """
{% materialization stamped, default %}
    {% call statement('main') %}
        drop table if exists {{ this }};
        create table {{ this }} as select *, 'own' as stamp from ({{ sql }}) as rows
    {% endcall %}
    {% do adapter.commit() %}
    {{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmaterialization %}"""


def note(what):
    return f"insert into raw.notes values ('{what}')"


def notes(lab):
    return Counter(what for (what,) in lab.db.run("delete from raw.notes returning what"))


def unit_test(model, amount, name="copies"):
    row = {"id": 1, "date": "2020-01-01", "amount": 5}
    given = [{"input": "source('raw', 'events')", "rows": [row]}]
    return {"name": name, "model": model, "given": given, "expect": {"rows": [{**row, "amount": amount}]}}


def test_hooks_fire_with_each_batch_and_on_run_end_with_each_invocation(lab):
    lab.db.run("create table raw.notes (what text)")
    said = '{{ flags.WHICH }} {{ results | map(attribute="node.name") | join }}'
    lab.configure(**{"on-run-start": [note("start")], "on-run-end": [note(f"end {said}")]})
    hooks = {"pre_hook": note('before {{ var("start_date", "") }}'), "post_hook": note("after")}
    lab.batched("clean", columns={"id": ["unique"]}, config=hooks, days_max=5)
    lab.write("models/unit.yml", {"unit_tests": [unit_test("clean", 5)]})
    kept = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
    lab.write("snapshots/kept.yml", {"snapshots": [{"name": "kept", "relation": "ref('clean')", "config": kept}]})
    lab.load()

    assert lab.run().state == "success"
    assert notes(lab) == {
        "start": 5,
        "end test copies": 1,
        "before 2024-01-01": 1,
        "before 2024-01-06": 1,
        "after": 2,
        "end run clean": 2,
        "end test unique_clean_id": 1,
        "end snapshot kept": 1,
    }
    assert lab.rows("kept") == lab.source_rows


def test_a_failing_on_run_end_hook_fails_the_task(lab):
    lab.configure(**{"on-run-end": ["grant usage on schema analytics to no_such_role"]})
    lab.model("plain", "select 1 as id")

    ended = lab.run()

    assert ended.failed == ["plain_run"]
    assert "no_such_role" in ended.log


def test_a_failing_unit_test_keeps_its_model_from_being_built(lab):
    lab.batched("clean")
    lab.model("whole", f"select id, date, amount from {RAW}")
    lab.model("right", f"select id, date, amount from {RAW}")
    tests = [unit_test("clean", 6, "wrong_batched"), unit_test("whole", 6, "wrong_whole"), unit_test("right", 5)]
    lab.write("models/unit.yml", {"unit_tests": tests})
    lab.load()

    ended = lab.run()

    assert ended.failed == ["clean.plan", "whole_run"]
    assert "The unit test wrong_batched failed, so clean was not built." in ended.log
    assert [lab.exists(model) for model in ("clean", "whole", "right")] == [False, False, True]


def test_each_other_materialization_is_built_once_a_run_and_passes_days_on(lab):
    lab.write("macros/stamped.sql", OWN_MATERIALIZATION)
    lab.batched("clean", days_max=5)
    everything = f"select * from {ref('clean')}"
    lab.model(
        "appended",
        "select 1 as id, '{{ var('start_date', 'none') }}' as seen from " + f"{ref('clean')} limit 1",
        "incremental",
    )
    lab.model("refreshed", everything, "materialized_view")
    lab.model("own", everything, "stamped")
    lab.batched("below", ref("refreshed"))
    lab.load()
    dag = lab.dag()
    assert lab.run(dag=dag).state == "success"
    assert lab.rows("appended", "seen") == [("none",)]
    lab.db.run("update raw.events set amount = 9 where id = 3")

    restated = lab.run(dag=dag, date="2024-01-03")

    assert restated.built == {model: ["2024-01-03..2024-01-03"] for model in ("clean", "below")}
    assert len(lab.rows("appended", "seen")) == 2
    assert lab.rows("below") == lab.rows("own") == lab.source_rows
    assert set(lab.rows("own", "stamp")) == {("own",)}


def test_an_ephemeral_parent_sees_the_batchs_window_and_a_computed_config_does_too(lab):
    lab.model("inlined", COPY.format(RAW), "ephemeral")
    lab.batched("clean", sql=f"select * from {ref('inlined')}", days_max=5)
    start = "date '{{ var('start_date', '2000-01-01') }}'"
    window = f"date >= {start} and date < {start} + " + "{{ var('days_max', 1) }}"
    computed = "{{ config(post_hook=\"insert into raw.notes values ('\" ~ var('start_date', 'none') ~ \"')\") }}"
    config = {"incremental_strategy": "delete+insert", "unique_key": "id"}
    lab.batched(
        "own_filter", sql=f"{computed} select id, date, amount from {RAW} where {window}", config=config, days_max=5
    )
    lab.db.run("create table raw.notes (what text)")
    lab.load(last="2024-01-12")

    assert lab.run().state == "success"
    assert lab.rows("clean") == lab.rows("own_filter") == lab.source_rows[:10]
    assert notes(lab) == {"2024-01-01": 1, "2024-01-06": 1}
