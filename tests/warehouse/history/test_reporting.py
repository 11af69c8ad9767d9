"""What a pass does not say, and who may ask."""

import json
import uuid

import pytest

from support.days import days
from support.history import NOW, WATCHED, chain, counts, declare, load, status
from support.lab import ref
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow

AS_OF = ("--as-of", NOW)


def test_run_and_status_name_the_days_that_came_out_empty(lab):
    chain(lab)
    load(lab, last="2024-01-26")

    tasks = json.loads(metadag(lab.folder, "run", "--json", *AS_OF).stdout)["tasks"]
    lab.sql("delete from @.events where date = '2024-01-26' and id % 100 > 3")
    done = metadag(lab.folder, "run", "--start-date", "2024-01-26", *AS_OF)

    assert {task["task"]: task["rows"] for task in tasks if task["batch"]} == {"fact.run": 624, "daily.run": 26}
    assert f"Came out empty: fact {days(27, 30)}; daily {days(27, 30)}." in done.stdout
    assert f"Fewer rows than before: fact {days(26)}." in done.stdout
    shown = metadag(lab.folder, "status", *AS_OF).stdout
    assert f"Every due day has passed, but:\nempty: fact {days(27, 30)}; daily {days(27, 30)}." in shown


def test_check_and_status_name_the_days_after_a_parents_end(lab):
    chain(lab, end_date="2024-01-20")
    load(lab)
    lab.run(NOW)

    assert "It builds 2024-01-21.., which lie outside the range of fact" in metadag(lab.folder, "check").stdout
    last = status(lab)["models"][1]["ranges"][-1]
    assert (last["first"], last["flags"], last["cause"]) == (
        "2024-01-21",
        ["empty"],
        "it lies outside the range of fact",
    )


def test_status_names_adopted_days_that_were_never_tested_and_retest_finds_their_bad_row(lab):
    chain(lab, columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 5}})
    lab.model("mart", f"select * from {ref('daily')}")
    load(lab)
    lab.sql("create schema @; create table @.fact as select id, date, amount from @.events")
    lab.sql("update @.fact set amount = null where date = '2024-01-05' and id % 100 = 1")
    assert lab.run(NOW).state == "success"
    assert f"never tested: fact {days(1, 25)}." in metadag(lab.folder, "status", *AS_OF).stdout
    built = {model: lab.events(model) for model in ("fact", "daily", "mart")}

    assert lab.run(NOW, retest=True, start_date="2024-01-10").state == "success"
    assert status(lab)["models"][0]["never_tested"] == [{"first": "2024-01-01", "last": "2024-01-09"}]
    ended = lab.run("2024-02-05", retest=True)

    assert (ended.failed, "for 2024-01-05..2024-01-05" in ended.log) == (["fact.test"], True)
    assert status(lab)["models"][0]["never_tested"] == []
    assert ({model: lab.events(model) for model in built}, counts(lab)["2024-01-05"]) == (built, 23)


def test_status_works_for_a_role_that_can_read_only_the_ledger(lab):
    declare(lab, **WATCHED, ready_when="count(*) > 3")
    chain(lab)
    load(lab, last="2024-01-29")
    lab.run(NOW)
    expected, role = status(lab)["models"], f"reader_{uuid.uuid4().hex[:8]}"
    lab.sql(f"create role {role} login password 'x'; grant usage on schema @ to {role}")
    lab.sql(f"grant select on @.metadag_ledger to {role}")
    output = lab.db.output() | {"user": role, "password": "x"}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})

    report, done = status(lab), metadag(lab.folder, "status", "--html", "days.html", *AS_OF)

    assert report["models"] == expected
    assert [one["model"] for one in report["unread"]] == ["raw.events", "fact", "daily"]
    assert (done.returncode, "not looked at: raw.events, fact, daily" in done.stdout) == (0, True)
