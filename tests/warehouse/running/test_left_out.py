"""What a run leaves out of its request is named in the log of a task."""

import re

import pytest

from metadag.execution import selection
from metadag.planning.request import Request, read_conf
from metadag.project.manifest import read_project
from support import manifests
from support.days import days
from support.lab import ref

JANUARY_11 = 1704931200


def left_out(ended):
    return sorted(re.findall(r"^Left out: (.*)$", ended.log, re.MULTILINE))


def test_each_selector_that_adds_nothing_is_named_by_the_tasks_that_work(lab):
    lab.batched("events_clean", days_max=4)
    for name in ("events_daily", "elsewhere", "tagged"):
        lab.model(name, "select 1 as id", tags=[f"of_{name}"])
    lab.load()
    dag = lab.dag("render_config=RenderConfig(exclude=['elsewhere'])")

    ended = lab.run(dag=dag, select="events_clean+ evnts_daily+ elsewhere tag:of_tagged tag:none")

    assert (ended.state, len(ended.batches("events_clean"))) == ("success", 3)
    assert (lab.exists("tagged"), lab.exists("events_daily")) == (True, False)
    said = [
        "the selector 'elsewhere': it matches only nodes that this DAG or task group does not run.",
        "the selector 'evnts_daily+': it matches no model, seed, snapshot or source. Did you mean events_daily?",
        "the selector 'tag:none': it matches no model, seed, snapshot or source.",
    ]
    # By events_clean.plan, events_clean.test and tagged_run: by no batch, and by no task that is passed over.
    assert left_out(ended) == sorted(said * 3)


def test_each_part_of_a_range_that_a_model_leaves_out_is_named_once(lab):
    lab.batched("short", start_date="2024-01-03", end_date="2024-01-05")
    lab.batched("long")
    lab.load()

    ended = lab.run(start_date="2024-01-01", end_date="2024-01-12")

    assert (ended.state, ended.built) == ("success", {"short": [days(3, 5)], "long": [days(1, 10)]})
    assert left_out(ended) == [
        f"{days(1, 2)} of short: before the model's start_date.",
        f"{days(6, 12)} of short: after the model's end_date.",
        f"{days(11, 12)} of long: not due yet.",
    ]


@pytest.mark.parametrize(
    ("conf", "interval", "expected"),
    [
        ({}, None, []),
        ({"date": "2024-01-04"}, None, []),
        ({"start_date": "2024-01-04"}, None, []),
        ({"start_date": "2024-01-02"}, None, [("2024-01-02", "2024-01-02")]),
        ({"start_date": "2024-01-07"}, None, [("2024-01-07", "2024-01-10")]),
        ({"start_date": "2024-01-05", "days_max": 3}, None, [("2024-01-06", "2024-01-07")]),
        ({"full_refresh": True}, None, [("2024-01-03", "2024-01-05")]),
        ({}, (JANUARY_11 - 86400, JANUARY_11), [("2024-01-10", "2024-01-10")]),
    ],
)
def test_only_days_that_were_asked_for_count_as_left_out(conf, interval, expected):
    model = manifests.batched("short", start_date="2024-01-03", end_date="2024-01-05", config={"full_refresh": False})
    project = read_project(manifests.manifest(model))
    request = Request("r", JANUARY_11, JANUARY_11, read_conf(conf), interval, backfill=bool(interval))

    found = selection.days_left_out(project, request, project.nodes)

    assert [(part.first, part.last) for part in found] == expected


def test_a_distant_ancestor_that_is_not_selected_is_not_read(step_lab):
    lab = step_lab
    lab.load()
    lab.db.run("create schema analytics; create table analytics.a1 (other_column int)")
    lab.batched("a1")
    for number in (2, 3, 4):
        lab.batched(f"a{number}", ref(f"a{number - 1}"))
        lab.db.run(f"create table analytics.a{number} as select id, date, amount from raw.events where id < 10")
    lab.model("mart", f"select * from {ref('a4')}")
    assert lab.plan("2024-01-10", select="a4 mart", date="2024-01-02") == {"a4": [(days(2), "requested")]}
    assert lab.run("2024-01-09", select="mart").state == "success"
    assert lab.rows("mart") == lab.source_rows[:9]
