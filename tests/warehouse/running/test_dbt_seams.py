"""The internals of dbt that metadag replaces, each replaced here under plain dbt to see that dbt still goes there."""

import pytest
from dbt.adapters.postgres.impl import PostgresAdapter
from dbt.cli.main import dbtRunner
from dbt.task.runnable import GraphRunnableTask

from metadag.dbt.private import invocations, shortcuts
from support.lab import Lab


@pytest.fixture
def plain(tmp_path, db):
    lab = Lab(tmp_path, db)

    def invoke(*command, manifest=None):
        folders = ["--project-dir", str(tmp_path), "--profiles-dir", str(tmp_path)]
        outcome = dbtRunner(manifest).invoke([*command, *folders, "--quiet"])
        assert outcome.success, outcome.exception
        return outcome.result

    lab.invoke = invoke
    return lab


def test_dbt_finds_an_existing_table_through_our_lookup_without_listing_its_schema(plain, monkeypatch):
    plain.db.run("create schema analytics; create table analytics.kept as select 1 as id")
    plain.model("kept", "select 2 as id", "incremental")
    listings = []
    monkeypatch.setattr(PostgresAdapter, "get_relation", shortcuts._find_relation)
    monkeypatch.setattr(PostgresAdapter, "list_relations_without_caching", lambda *_: listings.append(True) or [])
    plain.invoke("run", "--no-populate-cache")
    assert (plain.rows("kept", "id"), listings) == ([(1,), (2,)], [])


@pytest.mark.parametrize(("is_cached", "found"), [(True, False), (False, True)])
def test_dbt_lists_a_schema_again_if_told_that_it_is_not_cached(plain, monkeypatch, is_cached, found):
    plain.db.run("create schema other; create table other.there (id int)")
    plain.model("looks", "select {{ adapter.get_relation(this.database, 'other', 'there') is not none }} as found")
    monkeypatch.setattr(PostgresAdapter, "_schema_is_cached", lambda *_: is_cached)
    plain.invoke("run", "--no-populate-cache")
    assert plain.rows("looks", "found") == [(found,)]


def test_dbt_cancels_its_connections_when_the_queue_is_interrupted_from_outside(plain, monkeypatch):
    class Timeout(BaseException):
        """As Airflow's is."""

    def interrupted(task, pool):
        raise Timeout

    plain.model("m", "select 1 as id")
    cancelled = []
    monkeypatch.setattr(GraphRunnableTask, "run_queue", interrupted)
    monkeypatch.setattr(PostgresAdapter, "cancel_open_connections", lambda _: cancelled.append(True) or [])
    with pytest.raises((Timeout, AssertionError)), invocations.cancelling_on_timeouts():
        plain.invoke("run")
    assert (cancelled, plain.exists("m")) == ([True], False)


def test_dbt_names_a_temporary_relation_by_the_text_that_is_replaced(plain):
    plain.model("m", "select '{{ make_temp_relation(this).identifier }}' as name")
    manifest = plain.invoke("parse")
    invocations.name_temporary_tables(manifest, "2024-01-02")
    plain.invoke("run", manifest=manifest)
    assert plain.rows("m", "name")[0][0].startswith("m__dbt_tmp_20240102")
