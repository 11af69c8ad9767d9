"""`meta.paused` and `batches_per_run` leave days for a later run."""

import pytest

from support.days import days
from support.history import NOW, chain, counts, flagged, load, status, why
from support.lab import RAW, ref

PAUSED = {"paused": "The vendor is down."}


def test_a_paused_model_and_its_readers_wait_in_a_green_run_and_are_filled_afterwards(lab):
    tested = {"columns": {"amount": ["not_null"]}}
    chain(lab, **tested)
    lab.model("mart", f"select * from {ref('daily')}")
    lab.batched("beside")
    load(lab)
    lab.sql("update @.events set amount = null where date = '2024-01-19'")
    assert lab.run("2024-01-21").state == "failed"
    chain(lab, meta=PAUSED, due_within_hours=1, **tested)

    ended = lab.run(NOW)

    assert (ended.state, list(ended.built)) == ("success", ["beside"])
    assert "daily is waiting: fact is paused (The vendor is down)." in ended.log
    assert flagged(lab, "fact", "paused") == flagged(lab, "daily", "waiting")[1:] == [(days(21, 30), "missing")]
    assert [(cause["model"], cause["flags"]) for cause in why(lab, "daily", "2024-01-25")["causes"]] == [
        ("fact", ["paused"])
    ]

    lab.sql("update @.events set amount = 1")
    chain(lab, **tested)
    assert (lab.run(NOW).state, list(counts(lab, "mart").values())) == ("success", [24] * 30)


@pytest.mark.parametrize("kind", ["table", "view", "ephemeral"])
def test_the_readers_of_a_paused_model_without_batches_wait_too(step_lab, kind):
    lab = step_lab
    lab.model("staged", f"select * from {RAW}", kind)
    lab.model("copy", f"select * from {ref('staged')}")
    lab.batched("fact", ref("copy"))
    load(lab, last="2024-01-20")
    lab.run("2024-01-21")
    lab.model("staged", f"select * from {RAW}", kind, meta=PAUSED)
    load(lab, "2024-01-21")

    for conf in ({}, {"full_refresh": True}, {"date": "2024-01-25"}):
        ended = lab.run(NOW, **conf)
        assert (ended.state, ended.built, len(counts(lab, "copy"))) == ("success", {}, 20)
    assert lab.status("fact", NOW) == [(days(1, 20), "passed"), (days(21, 30), "missing", "waiting")]
    assert status(lab)["paused"] == [{"model": "staged", "reason": "The vendor is down"}]

    lab.model("staged", f"select * from {RAW}", kind, meta={"paused": "No"})
    assert lab.run(NOW).built == {"fact": [days(21, 30)]}


@pytest.mark.parametrize(
    ("ordered", "first"), [(False, [days(15, 21), days(22, 28)]), (True, [days(1, 7), days(8, 14)])]
)
def test_a_routine_run_builds_only_so_many_batches(step_lab, ordered, first):
    lab = step_lab
    chain(lab, batches_per_run=2, days_max=7, ordered=ordered)
    load(lab)

    ended = lab.run("2024-01-29")

    assert (ended.state, ended.built["fact"], len(counts(lab, "daily"))) == ("success", first, 14)
    assert "its batches_per_run of 2 leaves that for a later run" in ended.log
    assert (lab.run("2024-01-29").state, len(counts(lab, "daily"))) == ("success", 28)
    assert len(lab.run(NOW, start_date="2024-01-01").built["fact"]) == 5


def test_days_that_every_run_tries_again_do_not_starve_the_others(step_lab):
    lab = step_lab
    lab.batched("fact", batches_per_run=1, days_max=10, columns={"amount": ["not_null"]})
    load(lab)
    lab.sql("update @.events set amount = null where date = '2024-01-25'")

    assert [lab.run(NOW).built["fact"] for _ in range(4)] == [[days(21, 30)], [days(11, 20)], [days(1, 10)], [days(25)]]
