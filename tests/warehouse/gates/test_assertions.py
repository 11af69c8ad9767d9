"""The package's assertions, dbt's test options, asset events and governance meta, under the factory."""

import json

from support.lab import RAW, ref
from support.outcomes import asset_events, failures, named, ran, tries


def test_row_conditions_are_pinned_and_their_rows_are_stored(lab):
    conditions = {"positive": "amount > 0", "not the 7th": "id <> 7"}
    lab.batched(
        "clean",
        tests=[named("metadag.row_conditions", "conditions", {"store_failures": True})],
        columns={"amount": [named("not_null", "present", {"store_failures": True, "limit": 1})]},
        meta={"testing": {"days_max": 2, "row_conditions": conditions}},
    )
    lab.load()
    lab.db.run("update raw.events set amount = null where id in (2, 3)")

    ended = lab.run()

    assert failures(ended) == {"conditions": "2024-01-02..2024-01-03, 2024-01-07", "present": "2024-01-02..2024-01-03"}
    assert lab.db.run(
        "select id, failed_condition, failed_table from analytics_dbt_test__audit.conditions order by 1"
    ) == [
        (2, "positive", "analytics.clean"),
        (3, "positive", "analytics.clean"),
        (7, "not the 7th", "analytics.clean"),
    ]
    assert lab.db.value("select count(*) from analytics_dbt_test__audit.present") == 1


def test_data_freshness_is_measured_against_the_runs_today(lab):
    freshness = {"testing": {"data_freshness": {"unit": "day", "max_delay": 2}}}
    lab.batched("clean", tests=[named("metadag.data_freshness", "fresh")], meta=freshness)
    lab.model("mart", f"select * from {ref('clean')}")
    lab.load()
    dag = lab.dag()
    assert lab.run(dag=dag).state == "success"

    behind = lab.run("2024-01-15", dag)

    assert failures(behind) == {"fresh": None}
    assert behind.states["mart_run"] == "upstream_failed"

    lab.load("2024-01-11", "2024-01-14")
    assert lab.run("2024-01-15", dag).state == "success"
    assert lab.rows("mart") == lab.source_rows


def test_a_warning_is_told_and_an_excluded_test_is_neither_run_nor_waited_for(lab):
    tests = [
        named("accepted_values", "soft", {"severity": "warn"}, values=[1]),
        named("accepted_values", "slow", {"tags": ["nightly"]}, values=[1]),
    ]
    lab.batched("clean", columns={"id": tests}, meta={"testing": {"days_max": 2}})
    lab.model("mart", f"select * from {ref('clean')}")
    lab.load()
    told = lab.folder / "told.json"
    body = f"""
        import json, pathlib
        def tell(context):
            pathlib.Path({str(told)!r}).write_text(json.dumps(context["test_names"]))
        render = RenderConfig(exclude=["tag:nightly"])
        dag = MetaDag(dag_id=dag_id, **config, render_config=render, on_warning_callback=tell)
    """

    ended = lab.run(dag=lab.dag(body=body))

    assert ran(ended) == ["soft"]
    assert "The test soft of clean warns: Got 9 results" in ended.log
    assert json.loads(told.read_text()) == ["soft"]
    assert lab.rows("mart") == lab.source_rows


def test_a_failed_assertion_uses_no_retry_but_a_broken_query_does(lab):
    lab.model("wrong", f"select * from {RAW}", columns={"id": [named("accepted_values", "fails", values=[1])]})
    lab.model("broken", f"select * from {RAW}", columns={"no_such_column": [named("not_null", "breaks")]})
    lab.model("below", f"select * from {ref('broken')}")
    lab.load()

    ended = lab.run(dag=lab.dag("default_args={'retries': 1, 'retry_delay': datetime.timedelta(0)}"))

    assert ended.failed == ["broken.test", "wrong.test"]
    assert (tries(lab)["wrong.test"], tries(lab)["broken.test"]) == (1, 2)
    assert "The test breaks of broken could not run" in ended.log
    assert not lab.exists("below")


def test_one_asset_event_follows_the_tests_and_carries_the_days(lab):
    columns = {"amount": [named("not_null", "present")], "id": [named("unique", "has_its_own_task")]}
    lab.batched("clean", columns=columns, meta={"testing": {"days_max": 2}}, days_max=4)
    lab.model("mart", f"select * from {ref('clean')}", meta={"wait_for_tests": ["clean", "has_its_own_task"]})
    lab.load(last="2024-01-12")
    lab.db.run("update raw.events set amount = null where id = 11")
    dag = lab.dag()

    assert len(lab.run(dag=dag).batches("clean")) == 3
    first = [(f"metadag://lab/{model}", ["2024-01-01..2024-01-10"]) for model in ("clean", "mart")]
    assert asset_events(lab) == first

    assert lab.run("2024-01-13", dag).failed == ["clean.test"]
    assert asset_events(lab) == [*first, ("metadag://lab/clean", ["2024-01-12..2024-01-12"])]

    lab.db.run("update raw.events set amount = 1")
    lab.run("2024-01-13", dag)
    assert asset_events(lab)[3:] == [
        ("metadag://lab/clean", ["2024-01-11..2024-01-11"]),
        ("metadag://lab/mart", ["2024-01-11..2024-01-12"]),
    ]


def test_governance_meta_reaches_the_tasks_and_its_tests_gate(lab):
    lab.write("seeds/teams.csv", "owner\nfinance\n")
    tests = [named("metadag.owner_exists", "{}_owner", to="ref('teams')"), named("metadag.pii_fields_exist", "{}_pii")]

    def governed(name, owner, field):
        meta = {"owner": owner, "maturity": "high", "pii_policy": {"has_pii": True, "pii_fields": [field]}}
        return {"meta": meta, "tests": json.loads(json.dumps(tests).replace('"{}_', f'"{name}_'))}

    sql = "select id, date, '{{ metadag.get_meta_value(this, 'maturity') }}' as maturity from " + RAW
    lab.batched(
        "kept", sql=sql + " where {{ metadag.incremental_date_condition() }}", **governed("kept", "finance", "id")
    )
    lab.model("stray", "select 1 as id", **governed("stray", "nobody", "email"))
    lab.load(last="2024-01-01")
    dag = lab.dag()

    ended = lab.run(dag=dag)

    assert failures(ended) == {"stray_owner": None, "stray_pii": None}
    assert lab.rows("kept", "maturity") == [("high",)]
    tasks = [dag.get_task(f"kept.{name}") for name in ("plan", "run", "test")]
    assert [(task.owner, "high" in task.doc_md) for task in tasks] == [("finance", True)] * 3
