"""Where our path through dbt could differ from the dbt command, it does as the command does, or refuses."""

import pytest

from metadag.errors import InputError
from support.lab import COPY, RAW, ref


def test_a_source_that_only_later_batches_read_is_found(step_lab):
    lab = step_lab
    lab.load(last="2024-01-02")
    lab.db.run("create table raw.banned as select 2 as id")
    lab.source({"name": "banned"})
    later = "{% if is_incremental() %} and id not in (select id from {{ source('raw', 'banned') }}) {% endif %}"
    lab.batched("a", sql=f"{COPY.format(RAW)} {later}")
    assert [lab.run(day).state for day in ("2024-01-02", "2024-01-03")] == ["success"] * 2
    assert lab.rows("a", "id") == [(1,)]


def test_a_macro_may_look_for_a_relation_without_naming_the_database(step_lab):
    step_lab.model("m", "select {{ adapter.get_relation(none, 'raw', 'events') is not none }} as found")
    assert step_lab.run().state == "success"
    assert step_lab.rows("m", "found") == [(True,)]


def test_without_partial_parsing_each_run_parses_the_project(step_lab):
    lab = step_lab
    lab.configure(flags={"partial_parse": False})
    config = "{{ config(meta={'at': run_started_at.isoformat()}) }}"
    lab.write("models/m.sql", config + "select '{{ model.config.meta.at if execute }}' as at")
    seen = [lab.run().state == "success" and lab.rows("m", "at") for _ in "12"]
    assert all(seen)
    assert seen[0] != seen[1]


def test_dbts_variable_leaves_unit_tests_out_but_never_data_tests(step_lab, monkeypatch):
    lab = step_lab
    lab.model("up", "select 1 as n")
    lab.model("m", f"select n from {ref('up')} union all select null", columns={"n": ["not_null"]})
    failing = {"name": "u", "model": "m", "given": [{"input": "ref('up')", "rows": []}], "expect": {"rows": [{"n": 5}]}}
    lab.write("models/unit.yml", {"unit_tests": [failing]})
    assert lab.run().failed == ["m.run"]
    monkeypatch.setenv("DBT_EXCLUDE_RESOURCE_TYPES", "unit_test test")
    assert lab.run().failed == ["m.test"]


def test_flags_and_variables_that_would_be_overridden_or_pass_the_gate_are_refused(lab, monkeypatch):
    flags = {"vars": ["--vars", "{a: 1}"], "target": ["--target=prod"], "defer": ["--defer", "--favor-state"]}
    for name, given in flags.items():
        lab.model(f"with_{name}", "select 1 as n", meta={"cosmos": {"operator_kwargs": {"dbt_cmd_flags": given}}})
    ended = lab.run()
    for name in flags:
        assert f"The dbt flag --{name} would" in ended.log
        assert not lab.exists(f"with_{name}")
    monkeypatch.setenv("DBT_DEFER", "true")
    with pytest.raises(InputError, match="DBT_DEFER would"):
        lab.plan()


def test_secrets_are_kept_out_of_messages_at_any_depth_of_a_profile(step_lab):
    lab = step_lab
    secret = {"type": "http", "bearer_token": "hidden-one"}
    attached = {"path": "postgresql://user:hidden-two@localhost/db", "type": "postgres"}
    output = {"type": "duckdb", "path": str(lab.folder / "x.duckdb"), "secrets": [secret], "attach": [attached]}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})
    with lab.session() as session:
        assert session.process.scrub("http hidden-one, user:hidden-two@localhost") == "http ***, user:***@localhost"
