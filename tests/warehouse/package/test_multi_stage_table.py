CHANNELS = """
    {% if current_stage == 'web' %}
        select 'web' as channel, amount from raw_orders where amount < 10
    {% else %}
        select 100 / amount as amount, '{{ current_stage }}' as channel from raw_orders where amount >= 10 or amount = 0
    {% endif %}
"""
RAW = "create table raw_orders as select * from (values (1), (50)) as orders (amount)"


def staged(project, name, sql, stages, **config):
    project.model(name, sql, materialized="multi_stage_table", meta={"stages": stages}, **config)


def rows(db):
    return db.run("select channel, amount from analytics.sales order by 1, 2")


def tables(db):
    found = db.run("select table_name, table_type from information_schema.tables where table_schema = 'analytics'")
    return dict(found)


def test_stages_are_unioned_by_name_and_a_failure_leaves_the_old_table(anywhere):
    project, db = anywhere, anywhere.db
    db.run(RAW)
    db.run("create schema analytics; create view analytics.sales as select 1 as id")
    db.run("create table analytics.sales__dbt_tmp (id int); create table analytics.sales__dbt_backup (id int)")
    staged(project, "sales", CHANNELS, ["web", "store"], indexes=[{"columns": ["channel", "amount"], "unique": True}])

    assert project.succeed("run").deprecations == []
    assert rows(db) == [("store", 2), ("web", 1)]

    db.run("insert into raw_orders values (2)")
    project.succeed("run")
    assert rows(db) == [("store", 2), ("web", 1), ("web", 2)]

    # The unique index is built last, so this fails after the swap.
    db.run("insert into raw_orders values (2)")
    assert "duplicate" in project.invoke("run").error("sales").lower()
    assert rows(db) == [("store", 2), ("web", 1), ("web", 2)]
    assert tables(db) == {"sales": "BASE TABLE"}


def test_it_has_the_life_cycle_of_a_table(project, db):
    db.run(RAW)
    reader = f"reader_{db.name}"
    db.run(f"create role {reader}; create table hooked (step text, seen bigint)")
    staged(
        project,
        "sales",
        CHANNELS,
        ["web", "store"],
        pre_hook="insert into raw_orders values (3)",
        post_hook=[
            "insert into hooked select 'rows', count(*) from {{ this }}",
            {
                "sql": "insert into hooked select 'temporary', count(*) from pg_class where relpersistence = 't'",
                "transaction": False,
            },
        ],
        grants={"select": [reader]},
        persist_docs={"columns": True},
        contract={"enforced": True},
        columns=[
            {"name": "amount", "data_type": "int", "constraints": [{"type": "not_null"}]},
            {"name": "channel", "data_type": "text", "description": "Where it was sold."},
        ],
    )
    cached = "{{ execute and load_cached_relation(ref('sales')).type }}"
    project.model("child", f"-- depends_on: {{{{ ref('sales') }}}}\nselect '{cached}' as type", materialized="table")

    project.succeed("run")
    assert rows(db) == [("store", 2), ("web", 1), ("web", 3)]
    assert db.run("select * from hooked order by 1") == [("rows", 3), ("temporary", 0)]
    assert db.value("select has_table_privilege(%s, 'analytics.sales', 'select')", reader)
    assert db.value("select col_description('analytics.sales'::regclass, 2)") == "Where it was sold."
    assert db.value("select attnotnull from pg_attribute where attrelid = 'analytics.sales'::regclass and attnum = 1")
    assert db.value("select type from analytics.child") == "table"

    db.run("insert into raw_orders values (0)")
    assert "division by zero" in project.invoke("run").error("sales")
    assert rows(db) == [("store", 2), ("web", 1), ("web", 3)]
    assert tables(db) == {"sales": "BASE TABLE", "child": "BASE TABLE"}


def test_a_parent_of_one_stage_is_a_dependency_or_an_error(project, db):
    db.run(RAW)
    project.declare("sources", {"name": "raw", "schema": "public", "tables": [{"name": "raw_orders"}]})
    project.model("inlined", "select 7 as amount", materialized="ephemeral")
    parents = {"ref": "{{ ref('inlined') }}", "source": "{{ source('raw', 'raw_orders') }}"}
    for kind, parent in parents.items():
        sql = f"""
            {{% if current_stage == 'b' %}} with own as (select * from {parent}) select * from own
            {{% else %}} select 0 as amount {{% endif %}}
        """
        staged(project, f"hidden_{kind}", sql, ["a", "b"])
        staged(project, f"declared_{kind}", f"-- depends_on: {parent}\n{sql}", ["a", "b"])

    outcome = project.invoke("run")
    for kind, parent in parents.items():
        assert f"-- depends_on: {parent}" in outcome.error(f"hidden_{kind}")
    assert db.run("select * from analytics.declared_ref order by 1") == [(0,), (7,)]
    assert db.run("select * from analytics.declared_source order by 1") == [(0,), (1,), (50,)]


def test_bad_stages_are_explained(project, db):
    mistakes = {
        "absent": (None, "select 1", "stages is missing. Set meta.stages to a list"),
        "one_name": ("web", "select 1", "stages is 'web'. Set meta.stages to a list"),
        "no_names": ([], "select 1", "stages is []. Set meta.stages to a list"),
        "blank": (
            ["a", "b"],
            "-- a note\n{% if current_stage == 'a' %}select 1{% endif %}",
            'the stage "b" has no SQL',
        ),
        "uneven": (["a", "b"], "select 1 as x{{ current_stage }}", 'the stage "b" has the columns xb, but "a" has xa'),
    }
    for name, (stages, sql, _) in mistakes.items():
        staged(project, name, sql, stages)
    in_config = "{{ config(materialized='multi_stage_table', stages=[1, 2]) }} select {{ current_stage }} as n"
    project.write("models/in_config.sql", in_config)

    outcome = project.invoke("run")
    for name, (_, _, message) in mistakes.items():
        assert f"{name}: {message}" in outcome.error(name)
    assert tables(db) == {"in_config": "BASE TABLE"}
    assert db.run("select n from analytics.in_config order by 1") == [(1,), (2,)]
