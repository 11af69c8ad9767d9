"""A closed day is never written."""

import pytest

from support.days import days
from support.history import NOW, WATCHED, accept, chain, counts, declare, flagged, late_row, load, purge, why
from support.lab import ref
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow

OLD = "2024-01-05"
FULL = {f"2024-01-{day:02}": 24 for day in range(1, 31)}
CLOSINGS = {
    "closed_before": ({}, {"closed_before": "2024-01-11"}),
    "close_after_days": ({}, {"close_after_days": 20}),
    "keep_days": ({"keep_days": 20}, {}),
}


def closed(lab, how, **fact):
    """Thirty built days, of which ten are then closed."""
    declare(lab, **WATCHED)
    chain(lab, **fact)
    load(lab)
    assert lab.run(NOW).state == "success"
    source, own = CLOSINGS[how]
    declare(lab, **WATCHED, **source)
    chain(lab, **fact, **own)
    lab.model("mart", f"select * from {ref('fact')}")


@pytest.mark.parametrize("how", CLOSINGS)
def test_no_kind_of_run_writes_it_but_one_that_reopens(lab, how):
    closed(lab, how)
    late_row(lab, OLD)
    load(lab, NOW, NOW)

    routine = lab.run("2024-02-01")

    assert (routine.state, counts(lab, "mart")) == ("success", FULL | {NOW: 24})
    assert (days(5), "stale") in flagged(lab, "fact", "closed")
    (note,) = why(lab, "fact", OLD)["notes"]
    assert (note["flag"], "keeps only" in note["note"] or how in note["note"]) == ("closed", True)
    assert "would drop closed days" in lab.run(NOW, full_refresh=True).log
    assert "Every day that this run asks for is closed" in lab.run(NOW, date=OLD, select="fact").log
    assert "Left out: 2024-01-05..2024-01-1" in lab.run(NOW, start_date=OLD, end_date="2024-01-15").log
    assert lab.run("2024-01-07").built == {}
    assert counts(lab) == counts(lab, "daily") == FULL | {NOW: 24}

    assert lab.run(NOW, date=OLD, reopen=True).state == "success"
    assert counts(lab)[OLD] == counts(lab, "daily")[OLD] == 25


def test_the_command_refuses_before_anything_is_written_and_names_what_it_leaves_out(lab):
    closed(lab, "closed_before")
    ledger = lab.sql("select count(*) from @.metadag_ledger")

    for command in ("run", "plan"):
        done = metadag(lab.folder, command, "--full-refresh", "--as-of", NOW)
        assert (done.returncode, done.stdout) == (2, "")
        assert "fact 2024-01-01..2024-01-10: the model's closed_before is 2024-01-11" in done.stderr
    assert lab.sql("select count(*) from @.metadag_ledger") == ledger

    done = metadag(lab.folder, "plan", "--full-refresh", "--reopen", "--as-of", NOW)
    assert '"fact", and 30 passed day(s) with it.' in done.stdout
    assert "never built" not in done.stdout
    done = metadag(lab.folder, "run", "--start-date", "2024-01-09", "--as-of", NOW)
    assert done.returncode == 0
    assert "Left out: 2024-01-09..2024-01-10 of fact: closed" in done.stdout
    assert "2024-01-11..2024-01-30: 480 row(s)" in done.stderr


def test_a_day_that_the_models_own_keys_close_is_built_once(lab):
    chain(lab, closed_before="2024-01-11", days_max=4)
    load(lab)

    assert (lab.run(NOW).state, counts(lab, "daily")) == ("success", FULL)
    assert flagged(lab, "fact", "closed") == [(days(1, 10), "passed")]


def test_days_that_the_source_no_longer_keeps_are_missing_and_hold_nobody(lab):
    declare(lab, keep_days=20)
    chain(lab, daily={"ordered": True})
    lab.model("mart", f"select * from {ref('daily')}")
    load(lab, "2024-01-11")
    assert lab.plan(NOW) == {model: [(days(11, 30), "missing")] for model in ("fact", "daily")}

    ended = lab.run(NOW)

    assert (ended.state, len(counts(lab, "mart"))) == ("success", 20)
    assert "fact 2024-01-01..2024-01-10 is missing and closed, since raw.events keeps only" in ended.log
    assert lab.status("daily", NOW) == [(days(1, 10), "missing", "closed"), (days(11, 30), "passed")]

    # The key was a slip.
    lab.source()
    load(lab, last="2024-01-10")
    assert (lab.run(NOW).state, counts(lab, "mart")) == ("success", FULL)


def test_a_closed_day_that_fails_a_test_stays_failed_until_it_is_accepted(lab):
    closed(lab, "keep_days")
    purge(lab, "2024-01-11")
    lab.sql(f"update @.fact set amount = null where date = '{OLD}' and id % 100 = 1")
    chain(lab, columns={"amount": ["not_null"]})

    for _ in range(2):
        ended = lab.run(NOW)
        assert (ended.failed, ended.built) == (["fact.test"], {})
        assert "is closed, so no routine run builds it again" in ended.log
        assert "the next routine run builds" not in ended.log
    accept(lab, "fact", OLD)
    assert (lab.run(NOW).state, len(lab.rows("mart"))) == ("success", 720)


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_child_keeps_the_days_that_its_parents_start_date_has_moved_past(lab, is_adopted):
    chain(lab)
    load(lab)
    lab.run(NOW)
    chain(lab, start_date="2024-01-20")
    purge(lab, "2024-01-20")
    assert lab.run(NOW, full_refresh=True, select="fact").state == "success"
    if is_adopted:
        lab.sql("drop table @.metadag_ledger")

    refused = lab.run(NOW, full_refresh=True)

    assert "daily 2024-01-01..2024-01-19: it was built before fact came to start on 2024-01-20" in refused.log
    assert (refused.built, lab.run(NOW).state, counts(lab, "daily")) == ({}, "success", FULL)


def test_a_child_that_was_begun_after_the_move_has_no_closed_day(lab):
    lab.batched("fact")
    load(lab)
    lab.run(NOW)
    chain(lab, start_date="2024-01-20", daily={"start_date": "2024-01-20", "reads_days_before": 6})

    for conf in ({}, {"full_refresh": True}, {"full_refresh": True}):
        assert lab.run(NOW, **conf).state == "success"


def test_a_failed_day_that_start_date_has_moved_past_gets_no_false_promise(lab):
    load(lab)
    lab.sql(f"update @.events set amount = null where date = '{OLD}'")
    chain(lab, columns={"amount": ["not_null"]})
    lab.run(NOW)
    chain(lab, columns={"amount": ["not_null"]}, start_date="2024-01-10")

    ended = lab.run(NOW)

    assert "outside its start_date and end_date, so no routine run builds it again" in ended.log
    assert "the next routine run builds" not in ended.log
    assert lab.status("fact", NOW)[0] == (days(5), "failed")
    lab.sql(f"delete from @.fact where date = '{OLD}'")
    assert lab.run(NOW).state == "success"
    assert lab.status("fact", NOW) == [(days(10, 30), "passed")]


def test_a_reader_keeps_its_rows_when_a_reopened_day_comes_out_empty(lab):
    closed(lab, "keep_days")
    purge(lab, "2024-01-11")
    assert lab.run(NOW, full_refresh=True, reopen=True, select="fact").state == "success"

    assert (lab.run(NOW).state, len(counts(lab)), counts(lab, "daily")) == ("success", 20, FULL)


def test_another_days_batch_may_not_move_a_row_out_of_closed_books(lab):
    closed(lab, "closed_before", config={"incremental_strategy": "merge", "unique_key": "id"})
    lab.sql(f"update @.events set date = '2024-01-20', loaded_at = '2024-02-05' where date = '{OLD}' and id % 100 = 1")

    ended = lab.run(NOW)

    assert (ended.failed, counts(lab)) == (["fact.run"], FULL)
    assert "would change rows of 2024-01-05..2024-01-05" in ended.log
    assert (lab.run(NOW, reopen=True).state, counts(lab, "daily")[OLD]) == ("success", 23)


def test_a_day_that_closes_while_its_record_is_unfinished_keeps_its_rows_and_is_read(lab):
    closed(lab, "keep_days")
    lab.sql("create table @.backup as select * from @.fact; drop table @.fact")
    purge(lab, "2024-01-11")
    assert (lab.run(NOW).state, counts(lab, "daily")) == ("success", FULL)
    assert flagged(lab, "fact", "closed") == [(days(1, 10), "missing")]

    lab.sql("insert into @.fact select * from @.backup where date < '2024-01-11'")

    assert (lab.run(NOW).state, counts(lab, "mart")) == ("success", FULL)
    assert flagged(lab, "fact", "closed") == [(days(1, 10), "passed")]


def test_a_closed_before_in_the_future_is_refused(lab):
    chain(lab, closed_before="2890-01-01")
    for command in ("check", "run"):
        done = metadag(lab.folder, command)
        assert done.returncode
        assert (
            "fact (models/fact.yml): meta.incrementality.closed_before (2890-01-01) is in" in done.stdout + done.stderr
        )


def test_moving_start_date_back_adopts_the_rows_that_the_table_has(lab):
    load(lab)
    lab.sql("create schema @; create table @.fact as select id, date, amount from @.events")
    purge(lab, "2024-01-11")
    lab.batched("fact", start_date="2024-01-20")
    lab.run(NOW)
    chain(lab)

    assert (lab.run(NOW).state, counts(lab), counts(lab, "daily")) == ("success", FULL, FULL)


def test_a_full_refresh_that_failed_is_given_up_once_days_have_closed(lab):
    chain(lab)
    load(lab)
    lab.run(NOW)
    lab.batched("fact", sql="select nothing where {{ metadag.incremental_date_condition() }}")
    assert lab.run(NOW, full_refresh=True).failed == ["fact.run"]
    chain(lab)
    declare(lab, keep_days=20)
    purge(lab, "2024-01-11")

    assert "would drop closed days" in lab.run(NOW, full_refresh=True).log
    ended = lab.run(NOW)

    assert (ended.state, counts(lab), counts(lab, "daily")) == ("success", FULL, FULL)
    assert "The unfinished full refresh of fact is given up" in ended.log


def test_a_full_refresh_is_refused_for_lost_days_before_the_models_own_start_too(lab):
    closed(lab, "keep_days")
    chain(lab, start_date="2024-01-13", daily={"start_date": "2024-01-13"})

    assert "fact 2024-01-01..2024-01-10: raw.events keeps only" in lab.run(NOW, full_refresh=True).log
    assert counts(lab) == FULL
