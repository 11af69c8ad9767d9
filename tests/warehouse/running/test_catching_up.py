"""A task does the steps that stand between it and its days, as their own tasks would."""

from metadag.cli import options
from metadag.execution.execute import execute
from metadag.execution.run import open_run
from metadag.planning.steps import Action, Step
from support.days import spoil
from support.lab import RAW, ref

OVERLAP = """
    from airflow.providers.standard.operators.python import PythonOperator
    from support.lab import OTHER_RUN

    with DAG(dag_id) as dag:
        MetaTaskGroup("dbt", **config)
        overlap = PythonOperator(task_id="overlap", python_callable=lambda: OTHER_RUN[0]() and None)
        dag.get_task("dbt.scaled_run") >> overlap >> dag.get_task("dbt.b.plan")
"""


def test_a_table_that_another_task_rebuilds_keeps_its_own_vars(lab, monkeypatch):
    def other_run():
        spoil(lab, 1, amount=5)
        with lab.session() as session:
            request = options.request({"as_of": "2024-01-03", "date": "2024-01-01"})
            run = open_run(session, request, session.project.nodes)
            for batch in execute(run, Step(Action.PLAN, "model.lab.a")):
                execute(run, Step(Action.BATCH, "model.lab.a"), batch)

    monkeypatch.setattr("support.lab.OTHER_RUN", [other_run], raising=False)
    lab.load(last="2024-01-02")
    lab.batched("a")
    own = {"cosmos": {"operator_kwargs": {"vars": {"factor": "{{ 5 * 2 }}"}}}}
    lab.model("scaled", f"select id, date, amount * {{{{ var('factor', 1) }}}} as amount from {ref('a')}", meta=own)
    lab.batched("b", ref("scaled"))
    assert lab.run("2024-01-03", lab.dag(body=OVERLAP)).state == "success"
    assert lab.rows("b", "id, amount") == [(1, 50), (2, 10)]


def test_a_view_that_is_restored_with_new_sql_is_tested_before_it_is_read(step_lab):
    def declare(amount):
        sql = f"select id, date, {amount} as amount from {ref('stored')}"
        lab.model("shown", sql, "view", columns={"amount": ["not_null"]})

    lab = step_lab
    lab.load()
    lab.model("stored", f"select * from {RAW}")
    lab.model("mart", f"select * from {ref('shown')}")
    declare("amount")
    lab.run()
    declare("nullif(amount, 1)")
    ended = lab.run(select="stored mart")
    assert "mart is waiting: the test not_null on amount of shown has not run" in ended.log
    assert lab.rows("mart") == lab.source_rows
