from datetime import UTC, datetime


def test_meta_values_scalars_and_the_load_time_reach_the_table(anywhere):
    project, db = anywhere, anywhere.db
    db.run("create schema raw; create table raw.orders as select 41 as amount")
    table = {"name": "orders", "config": {"meta": {"owner": "ingest"}}}
    project.declare("sources", {"name": "raw", "tables": [table]})
    project.model("inlined", "select 1 as id", materialized="ephemeral", meta={"owner": "platform"})
    sql = """
        select
            '{{ metadag.get_meta_value(this, "maturity") }}' as maturity,
            '{{ metadag.get_meta_value(model, "absent", "fallback") }}' as absent,
            {{ metadag.get_meta_value(this, "limits.retries", 9) }} as zero,
            '{{ metadag.get_meta_value(ref("inlined"), "owner") }}' as parent_owner,
            '{{ metadag.get_meta_value(source("raw", "orders"), "owner") }}' as source_owner,
            {{ metadag.select_first_value("select max(amount) + 1 from " ~ source("raw", "orders")) }} as answer,
            {{ metadag.select_first_value("select 1 where false", -1) }} as no_rows,
            {{ metadag.updated_at() }}
    """
    project.model("state", sql, materialized="table", meta={"maturity": "high", "limits": {"retries": 0}})

    before = datetime.now(UTC)
    assert project.succeed("run").deprecations == []
    assert db.run("select * from analytics.state")[0][:-1] == ("high", "fallback", 0, "platform", "ingest", 42, -1)
    assert before < db.value("select updated_at from analytics.state") < datetime.now(UTC)


def test_bad_arguments_are_explained(project):
    stranger = "api.Relation.create(this.database, 'elsewhere', 'stranger')"
    project.model("no_node", f"select '{{{{ metadag.get_meta_value({stranger}, 'owner') }}}}'")
    project.model("no_query", "select {{ metadag.select_first_value('') }}")
    outcome = project.invoke("run")
    assert "no_node: no dbt node builds" in outcome.error("no_node")
    assert "no_query: select_first_value needs a query" in outcome.error("no_query")
