"""The plugin, as pytest loads it from its entry point, on one sound folder of DAGs and one that is broken all over."""

from xml.etree import ElementTree

import pytest

from metadag import MetadagError
from metadag.integrity import CHECKS, assert_integrity
from support.deployment import call, doc_example, succeed, write_files

PROJECT = {
    "dbt_project.yml": "{name: tiny, profile: tiny}",
    "profiles.yml": """
        tiny:
          target: dev
          outputs:
            dev: {type: postgres, host: 127.0.0.1, port: 5432, user: u, password: p, dbname: d, schema: s}
    """,
    "models/days.sql": "select * from {{ source('raw', 'events') }} where date >= '{{ var('start_date', '') }}'",
    "models/between.sql": "select * from {{ ref('days') }}",
    "models/mart.sql": "select * from {{ ref('between') }}",
    "models/eager.sql": "select * from {{ ref('days') }}",
    "models/side.sql": "select 1 as id",
    "models/legacy_days.sql": "select 1 as id, date '{{ var('start_date', '') }}' as date",
    "tests/mart_adds_up.sql": "select id from {{ ref('days') }} except select id from {{ ref('mart') }}",
    "models/tiny.yml": """
        sources:
          - name: raw
            tables:
              - name: events
                config: {loaded_at_field: date, freshness: {error_after: {count: 1, period: day}}}
                columns: [{name: id, data_tests: [not_null]}]
        models:
          - name: days
            config: &batched
              materialized: incremental
              incremental_strategy: delete+insert
              unique_key: id
              meta: {incrementality: {start_date: 2024-01-01}}
            columns: [{name: id, data_tests: [unique]}]
          - name: legacy_days
            config: *batched
            columns: [{name: id, data_tests: [unique]}]
          - {name: between, config: {materialized: ephemeral}}
          - {name: mart, config: {meta: {schedule: "@weekly"}}}
          - {name: eager, config: {meta: {wait_for_tests: none}}}
          - name: side
            columns:
              - name: id
                data_tests: [not_null, {unique: {config: {tags: [slow]}}}]
        unit_tests:
          - {name: side_has_one_row, model: side, given: [], expect: {rows: [{id: 1}]}}
          - {name: legacy_unit, model: legacy_days, given: [], expect: {rows: [{id: 1}]}}
    """,
}
SHARED = """
    from cosmos import ProfileConfig, ProjectConfig, RenderConfig
    from cosmos.profiles import PostgresUserPasswordProfileMapping

    PROJECT = {project!r}
    MAIN = ["source:raw.events", "days", "between", "mart", "eager"]

    def config(select, exclude=(), manifest=PROJECT + "/target/manifest.json"):
        mapping = PostgresUserPasswordProfileMapping("warehouse", profile_args=dict(schema="s"))
        return dict(
            project_config=ProjectConfig(PROJECT, manifest_path=manifest),
            profile_config=ProfileConfig("tiny", "dev", profile_mapping=mapping),
            render_config=RenderConfig(select=list(select), exclude=list(exclude)),
        )
"""
IMPORTS = """
import datetime, os
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from cosmos import DbtDag
from metadag import MetaDag, MetaTaskGroup, build_dags
from shared import MAIN, config
"""
GROUPS = """
with DAG("{id}") as dag:
    load = MetaTaskGroup("load", **config(["source:raw.events", "days"]))
    serve = MetaTaskGroup("serve", **config(["between", "mart", "eager"]))
"""
SOUND = {
    "main": 'dag = MetaDag(dag_id="main", **config(MAIN))',
    "listed_by_dbt": 'dag = MetaDag(dag_id="listed_by_dbt", **config(["side"], manifest=None))',
    "groups": GROUPS.format(id="groups") + "    load >> serve",
    "split": 'build_dags("split", **config(MAIN))',
    "unrelated": 'with DAG("unrelated") as dag: EmptyOperator(task_id="nothing")',
}
BROKEN = {
    "raises": "dag = MetaDag(dag_id='raises', **config(MAIN, manifest='/no/manifest.json'))",
    "loops": 'dag = MetaDag(dag_id="loops", **config(MAIN))\ndag.get_task("mart.test") >> dag.get_task("days.plan")',
    "clock": 'dag = MetaDag(dag_id="clock", start_date=datetime.datetime.now(), **config(MAIN))',
    "set_order": 'dag = DAG("set_order", description=" ".join(set("abcdefghijklmnop")))',
    "renamed": 'with DAG("renamed") as dag: EmptyOperator(task_id=f"task_{os.getpid()}")',
    "stock": 'dag = DbtDag(dag_id="stock", **config(["days"]))',
    "excludes": 'dag = MetaDag(dag_id="excludes", **config(["side"], exclude=["tag:slow"]))',
    "unordered": GROUPS.format(id="unordered"),
    "heedless": 'dag = MetaDag(dag_id="heedless", **config(MAIN))\ndag.get_task("mart.run").trigger_rule = "all_done"',
}


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    project = tmp_path_factory.mktemp("tiny")
    write_files(project, PROJECT)
    succeed("dbt", "parse", cwd=project)

    def make(dags):
        folder = tmp_path_factory.mktemp("deployment")
        write_files(folder / "dags", {f"{name}.py": IMPORTS + body for name, body in dags.items()})
        write_files(folder / "dags", {"shared.py": SHARED.format(project=str(project))})
        return folder

    return make


def failures(folder, *arguments):
    """Each check's problems, as pytest reports them."""
    done = call("pytest", "--junit-xml=report.xml", *arguments, cwd=folder)
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    found = {case.get("name"): case.findtext("failure", "") for case in cases}
    assert done.returncode == int(any(found.values())), done.stdout
    return found


@pytest.fixture(scope="module")
def broken(deploy):
    folder = deploy(BROKEN)
    write_files(folder, {"dags/unseen.py": "from shared import config"})
    expected = ["--metadag-expect", "unseen", "--metadag-expect", "clock"]
    return failures(folder, "--metadag-dags=dags", *expected)


def test_a_sound_folder_passes_with_the_documented_settings(deploy):
    folder = deploy(SOUND)
    write_files(folder, {"pyproject.toml": doc_example("integrity.md", "[tool.pytest.ini_options]")})
    assert failures(folder) == dict.fromkeys(CHECKS, "")


def test_a_file_that_raises_and_a_dag_that_is_absent_fail_the_imports(broken):
    assert "raises.py does not load" in broken["imports"]
    assert "Cannot read the dbt manifest" in broken["imports"]
    assert "No DAG has the id unseen" in broken["imports"]
    assert "id clock" not in broken["imports"]


def test_a_cycle_is_found(broken):
    assert broken["no_cycle"].startswith("loops.py does not load")
    assert "loops.py" not in broken["imports"]


def test_what_changes_between_parses_is_named(broken):
    clock, renamed, set_order = broken["stable"].splitlines()
    assert clock.startswith("Each parse of clock would make a new DAG version; two differ in start_date")
    assert renamed.startswith("The task ids of renamed differ between two parses: task_")
    assert set_order.startswith("Each parse of set_order would make a new DAG version; two differ in description.")


def test_a_batched_model_that_is_left_out_or_left_to_cosmos_is_found(broken):
    left_out, stock = broken["batches_mapped"].splitlines()
    assert left_out.startswith("No mapped task builds the batched model legacy_days.")
    assert stock.startswith("The task days.run of stock builds the batched model days with no window")


def test_exactly_the_tests_that_no_task_runs_are_named(broken):
    assert [line.partition(".")[0] for line in broken["tests_run"].splitlines()] == [
        "No task runs the test unique on id of legacy_days",
        "No task runs the test unique on id of side",
        "No task runs the test legacy_unit of legacy_days",
    ]


def test_a_missing_edge_and_a_trigger_rule_that_ignores_failure_open_the_gate(broken):
    assert [line.partition(" has not")[0] for line in broken["tests_gate"].splitlines()] == [
        "In heedless, mart.run can start although the test unique on id",
        "In unordered, serve.mart.run can start although the test unique on id",
    ]


def test_a_folder_without_any_metadag_does_not_pass(tmp_path):
    with pytest.raises(AssertionError, match=r"imports: No DAG in .* is a MetaDag"):
        assert_integrity(tmp_path)
    with pytest.raises(MetadagError, match="does not exist"):
        assert_integrity(tmp_path / "absent")


@pytest.mark.parametrize(
    ("settings", "arguments", "checks"),
    [
        ("", [], []),
        ("metadag_dags = dags", ["test_own.py::test_own"], []),
        ("metadag_dags = dags", ["-k", "own or stable"], ["metadag::stable"]),
    ],
    ids=["not configured", "one test named", "chosen with -k"],
)
def test_the_checks_join_only_a_run_that_wants_them(tmp_path, settings, arguments, checks):
    own = "import sys\nassert 'airflow' not in sys.modules\ndef test_own(): ..."
    write_files(tmp_path, {"pytest.ini": f"[pytest]\n{settings}", "test_own.py": own})
    listed = succeed("pytest", "--collect-only", "-q", *arguments, cwd=tmp_path)
    assert [line for line in listed.splitlines() if "::" in line] == ["test_own.py::test_own", *checks]
