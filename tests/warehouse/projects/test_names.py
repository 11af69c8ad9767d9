"""Whatever a node is called, exactly that node runs, under a task id that Airflow takes."""

from support.lab import COPY, RAW, ref
from support.outcomes import named, ran

ONE = "select 1 as id"


def relations(lab):
    sql = "select table_name from information_schema.tables where table_schema = 'analytics'"
    return {name for (name,) in lab.db.run(sql)} - {"metadag_ledger"}


def test_versioned_aliased_and_dotted_models_and_namesakes_of_folders_and_packages(lab):
    meta = {"incrementality": {"start_date": "2024-01-01"}}
    config = {"materialized": "incremental", "incremental_strategy": "replace_window", "meta": meta}
    versioned = {"name": "orders", "config": config, "versions": [{"v": 1}, {"v": 2}], "latest_version": 1}
    lab.write("models/orders.yml", {"models": [{**versioned, "columns": [{"name": "id", "data_tests": ["unique"]}]}]})
    lab.write("models/orders_v1.sql", COPY.format(RAW))
    lab.write("models/orders_v2.sql", COPY.format(RAW) + " and id > 5")
    lab.model("priced", "select id from {{ ref('orders', v=2) }}", alias="price$", meta={"wait_for_tests": ["orders"]})
    lab.model("sales.daily", ONE, alias="sales_daily")
    lab.model("sales", ONE)
    lab.model("lab", ONE)
    lab.write("models/sales/daily.sql", "select 1 / 0 as id")
    lab.load()

    ended = lab.run(dag=lab.dag("render_config=RenderConfig(exclude=['path:models/sales/daily.sql'])"))

    assert ended.state == "success"
    assert relations(lab) == {"orders_v1", "orders_v2", "price$", "sales_daily", "sales", "lab"}
    assert all(ended.log.count(f"Testing unique on id of orders.v{version}:") == 1 for version in (1, 2))
    assert [len(lab.rows(name, "id")) for name in ("orders_v1", "orders_v2", "price$")] == [10, 5, 5]


def test_long_and_odd_test_names_get_distinct_stable_task_ids(lab):
    # dbt makes up a test's name from its arguments.
    fields = [f"id /* {'x' * 250}{end} */" for end in "ab"]
    tests = [{"relationships": {"arguments": {"to": "ref('b')", "field": field}}} for field in fields]
    tests.append(named("relationships", "costs_$_and_ünïcode", to="ref('b')", field="id"))
    lab.model("a", ONE, columns={"id": tests})
    lab.model("b", ONE)
    dag = lab.dag()

    ended = lab.run(dag=dag)

    assert ended.state == "success", ended.log
    assert [len(name) > 272 for name in sorted(set(ran(ended)))] == [False, True, True]
    assert len([id for id in dag.task_ids if id.startswith(("relationships", "costs"))]) == 3
    assert lab.dag().task_ids == dag.task_ids


def test_disabled_models_and_their_tests_are_left_out(lab):
    columns = [{"name": "id", "data_tests": ["unique", named("not_null", "switched_off", {"enabled": False})]}]
    off = {"name": "gone", "config": {"enabled": False}, "columns": [{"name": "id", "data_tests": ["unique"]}]}
    lab.write(
        "models/all.yml",
        {
            "models": [off, {"name": "here", "columns": columns}],
            "unit_tests": [{"name": "of_gone", "model": "gone", "given": [], "expect": {"rows": [{"id": 2}]}}],
        },
    )
    for name in ("gone", "here"):
        lab.write(f"models/{name}.sql", ONE)
    lab.write("tests/reads_gone.sql", f"select * from {ref('gone')} inner join {ref('here')} using (id)")
    lab.write("analyses/look.sql", f"select * from {ref('here')}")

    ended = lab.run()

    assert ended.states == {"here.run": "success", "here.test": "success"}
    assert ran(ended) == ["unique on id"]


def test_a_task_whose_node_is_gone_fails_instead_of_running_nothing(lab):
    lab.model("kept", ONE)
    lab.model("renamed", ONE)
    dag = lab.dag()
    lab.model("renamed", ONE, enabled=False)

    ended = lab.run(dag=dag)

    assert ended.failed == ["renamed_run"]
    assert "manifest is older than the dbt project" in ended.log
