"""What people already pass to Cosmos."""

import json

import pytest

from metadag.errors import InputError
from support.lab import RAW, ref
from support.outcomes import named

PRESENT = {"amount": [named("not_null", "present")]}


def test_order_and_gate_hold_through_an_ephemeral_model_and_an_excluded_view(lab):
    lab.model("top", f"select id, date, amount from {RAW}", "incremental", columns=PRESENT, unique_key="id")
    lab.model("inlined", f"select * from {ref('top')}", "ephemeral")
    lab.model("shown", f"select * from {ref('inlined')}", "view")
    lab.model("bottom", f"select * from {ref('shown')}")
    lab.load()
    assert lab.run().state == "success"
    lab.model("top", f"select id, date, amount from {RAW}", columns=PRESENT)
    dag = lab.dag("render_config=RenderConfig(exclude=['shown'])")
    lab.db.run("update raw.events set amount = null where id = 1")

    spoilt = lab.run(dag=dag)

    assert "shown_run" not in dag.task_ids
    assert (spoilt.failed, spoilt.states["bottom_run"]) == (["top.test"], "upstream_failed")

    lab.db.run("update raw.events set amount = 2")
    assert lab.run(dag=dag).state == "success"
    assert lab.rows("bottom") == lab.source_rows


def test_a_task_group_among_other_tasks_with_a_profile_from_a_connection(lab, monkeypatch):
    login = lab.db.login
    connection = {"conn_type": "postgres", "host": login["host"], "port": login["port"], "schema": login["dbname"]}
    connection |= {"login": login["user"], "password": login["password"]}
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))
    sql = "select id, date, amount * {{ var('factor', 1) }} * {{ env_var('FACTOR', 1) }} as amount from " + RAW
    lab.batched(
        "clean",
        sql=sql + " where {{ metadag.incremental_date_condition() }}",
        columns=PRESENT,
        config={"tags": ["core"]},
    )
    lab.model("unselected", "select 1 as id")
    lab.load()
    dag = lab.dag(
        body=f"""
        from airflow.providers.standard.operators.empty import EmptyOperator
        from cosmos.profiles import PostgresUserPasswordProfileMapping as Mapping

        mapping = Mapping("warehouse", {{"schema": "analytics"}})
        with DAG(dag_id) as dag:
            group = MetaTaskGroup(
                "dbt",
                project_config=ProjectConfig(
                    {str(lab.folder)!r},
                    manifest_path={str(lab.folder / "manifest.json")!r},
                    dbt_vars={{"factor": 2}},
                    env_vars={{"FACTOR": "3"}},
                ),
                profile_config=ProfileConfig("lab", "dev", profile_mapping=mapping),
                render_config=RenderConfig(select=["tag:core"]),
            )
            EmptyOperator(task_id="before") >> group >> EmptyOperator(task_id="after")
        """
    )
    (lab.folder / "profiles.yml").unlink()

    built, idle = lab.run(dag=dag), lab.run(dag=dag)

    assert built.built == {"dbt.clean": ["2024-01-01..2024-01-10"]}
    assert lab.rows("clean", "amount") == [(6,)] * 10
    assert not lab.exists("unselected")
    assert login["password"] not in built.log
    assert dag.get_task("before").downstream_task_ids == {"dbt.clean.plan"}
    assert (idle.built, idle.states["after"]) == ({}, "success")


def test_meta_cosmos_and_operator_args_reach_every_task_of_a_model(lab):
    own = {"cosmos": {"operator_kwargs": {"retries": 4, "vars": {"amount": 8}}}}
    sql = "select id, date, {{ var('amount', 1) }} as amount from " + RAW
    lab.batched("clean", sql=sql + " where {{ metadag.incremental_date_condition() }}", meta=own)
    lab.model("whole", sql, meta=own)
    lab.model("plain", sql)
    lab.load(last="2024-01-01")
    dag = lab.dag("operator_args={'retries': 2, 'priority_weight': 7}")

    assert lab.run(dag=dag).state == "success"
    assert [lab.rows(model, "amount") for model in ("clean", "whole", "plain")] == [[(8,)], [(8,)], [(1,)]]
    assert {
        task.task_id: task.retries for task in dag.tasks if task.task_id not in ("clean.test", "metadag_alerts")
    } == {
        "clean.plan": 4,
        "clean.run": 4,
        "whole_run": 4,
        "plain_run": 2,
    }
    assert {task.priority_weight for task in dag.tasks} == {7}


def test_with_tests_in_the_build_task_a_failure_still_blocks(lab):
    lab.model("top", "select cast(null as int) as amount", columns=PRESENT)
    lab.model("below", f"select * from {ref('top')}")

    ended = lab.run(dag=lab.dag("render_config=RenderConfig(test_behavior=TestBehavior.BUILD)"))

    assert ended.states == {"top_model_build": "failed", "below_model_build": "upstream_failed"}


def test_selectors_choose_the_nodes_and_unsafe_options_are_refused(lab):
    lab.model("a", "select 1 as id", tags=["early"])
    lab.model("b", f"select * from {ref('a')}")
    lab.batched("c", ref("b"))
    lab.write("selectors.yml", {"selectors": [{"name": "early", "definition": {"method": "tag", "value": "early"}}]})

    def rendered(options):
        return {
            id.partition(".")[0].removesuffix("_run")
            for id in lab.dag(f"render_config=RenderConfig({options})").task_ids
        }

    assert rendered("select=['+b']") == {"a", "b"}
    assert rendered("select=['b+'], exclude=['config.materialized:table']") == {"c"}
    assert rendered("selector='early'") == {"a"}
    refusals = {
        "render_config=RenderConfig(test_behavior=TestBehavior.AFTER_ALL)": "untested days flow downstream",
        "render_config=RenderConfig(test_behavior=TestBehavior.NONE)": "untested days flow downstream",
        "execution_config=ExecutionConfig(execution_mode=ExecutionMode.WATCHER)": "without a date window",
        "execution_config=ExecutionConfig(execution_mode=ExecutionMode.KUBERNETES)": "out of reach of the ledger",
        "operator_args={'full_refresh': True}": "each batch of c erase the others",
    }
    for arguments, reason in refusals.items():
        with pytest.raises(InputError, match=reason):
            lab.dag(arguments)
