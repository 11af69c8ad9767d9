import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from cosmos import ProfileConfig, ProjectConfig

from metadag import MetadagError, build_dags
from metadag.airflow.schedules import patience
from support.manifests import batched, data_test, manifest, node


@pytest.fixture
def build(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("dbt_project.yml", "profiles.yml"):
        (tmp_path / name).write_text("name: p")

    def build(*nodes, **arguments):
        (tmp_path / "manifest.json").write_text(json.dumps(manifest(*nodes)))
        project = ProjectConfig(tmp_path, manifest_path=tmp_path / "manifest.json")
        profile = ProfileConfig("p", "dev", profiles_yml_filepath=tmp_path / "profiles.yml")
        return build_dags("shop", project_config=project, profile_config=profile, **arguments)

    return build


def on(schedule):
    return {"schedule": schedule}


def test_each_schedule_gets_a_dag_with_its_own_nodes(build):
    dags = build(
        node("a"),
        node("b", meta=on(" @Hourly")),
        node("c", meta=on("*/15  3,4 * * MON-FRI")),
        node("d", meta=on("@weekly")),
        node("e", meta=on("")),
        schedule="@weekly",
    )
    assert {id: (dag.schedule, sorted(dag.task_ids)) for id, dag in dags.items()} == {
        "shop_hourly": ("@hourly", ["b_run"]),
        "shop_weekly": ("@weekly", ["a_run", "d_run", "e_run"]),
        "shop_xby15_3and4_x_x_mon-fri": ("*/15 3,4 * * mon-fri", ["c_run"]),
    }


def test_a_model_waits_behind_a_sensor_for_each_upstream_in_another_dag(build):
    source = node("raw.events", resource="source")
    first = batched("first", [source])
    hours = batched("hours", [first, source], meta=on("@hourly"))
    inlined = node("inlined", [hours], materialized="ephemeral")
    dags = build(source, data_test("t", [source], "not_null"), first, hours, inlined, batched("days", [inlined]))
    daily, hourly = dags["shop_daily"], dags["shop_hourly"]
    assert daily.get_task("days.plan").upstream_task_ids == {"hours_wait", "inlined_run"}
    assert daily.get_task("hours_wait").upstream_task_ids == {"first.test", "raw_events_source_test"}
    assert daily.get_task("hours_wait").reschedule
    assert hourly.get_task("hours.plan").upstream_task_ids == {"first_wait", "raw_events_source_test"}
    assert "inlined_run" not in hourly.task_ids


@pytest.mark.parametrize(
    ("typed", "mend"),
    [("@dayly", "Did you mean @daily?"), ("hourly", "Did you mean @hourly?"), ("61 * * * *", "five cron"), (5, "five")],
)
def test_an_unknown_schedule_is_an_error(build, typed, mend):
    with pytest.raises(MetadagError) as refused:
        build(node("a", meta=on(typed)))
    assert "a (models/a.sql): meta.schedule" in str(refused.value)
    assert mend in str(refused.value)
    with pytest.raises(MetadagError, match="is not a schedule"):
        build(node("a"), schedule=typed)


def at(day, hour=0):
    return int(datetime(2024, 1, day, hour, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("ours", "theirs", "asked", "deadline", "horizon"),
    [
        ("@daily", "@hourly", at(10), at(11), at(10)),
        ("0 2 * * *", "0 3 * * *", at(10, 2), at(11, 2), at(10, 2)),
        ("@daily", "@weekly", at(10), at(11), at(7)),
        ("@hourly", "0 3 * * *", at(10, 1), at(10, 2), at(9, 3)),
        ("@weekly", "@daily", at(7), at(8), at(7)),
        (None, "@daily", at(10, 5), at(11, 5), at(10, 5)),
        ("@daily", None, at(10), at(11), None),
    ],
)
def test_a_run_waits_only_for_runs_that_come_before_its_own_next(ours, theirs, asked, deadline, horizon):
    assert patience(SimpleNamespace(schedule=ours, timezone=UTC), theirs, asked) == (deadline, horizon)
