"""`ready_when` has a day wait until it is whole, and `due_within_hours` says when that takes too long."""

import pytest

from metadag.errors import InputError
from metadag.warehouse.tables import Tables
from support.days import days
from support.history import NOW, accept, chain, counts, declare, flagged, load, why
from support.lab import RAW, ref
from support.terminal import metadag

READY = "count(*) >= 20"


@pytest.fixture
def checks(monkeypatch):
    """The days of each query for `ready_when`."""
    asked, unready_days = [], Tables.unready_days

    def noting(tables, source, its):
        asked.append(tables._session.project.calendar(source).describe(its))
        return unready_days(tables, source, its)

    monkeypatch.setattr(Tables, "unready_days", noting)
    return asked


@pytest.mark.parametrize("between", [None, "view", "table"])
def test_a_half_loaded_day_and_the_empty_ones_after_it_wait(step_lab, checks, between):
    lab = step_lab
    declare(lab, ready_when=READY)
    if between:
        lab.model("staged", f"select * from {RAW}", between)
    lab.batched("fact", ref("staged") if between else RAW)
    lab.batched("beside", start_date="2024-01-20")
    lab.batched("below", ref("fact"))
    load(lab, last="2024-01-25")
    load(lab, "2024-01-26", "2024-01-26", rows=3)

    ended = lab.run(NOW)

    assert (ended.state, max(counts(lab)), max(counts(lab, "beside"))) == ("success", "2024-01-25", "2024-01-25")
    assert f"fact {days(26, 30)} is waiting: raw.events does not meet its ready_when, {READY}." in ended.log
    assert checks == [days(1, 30)]
    assert flagged(lab, "below", "waiting") == [(days(26, 30), "missing")]

    lab.sql("delete from @.events where date = '2024-01-26'")
    load(lab, "2024-01-26")
    checks.clear()

    assert (lab.run(NOW).state, list(counts(lab, "below").values())) == ("success", [24] * 30)
    assert (lab.run(NOW).built, checks) == ({}, [days(26, 30)])


def test_an_empty_holiday_waits_turns_late_and_is_released(lab):
    declare(lab, ready_when=READY)
    chain(lab, due_within_hours=6, daily={"reads_days_before": 1})
    load(lab, last="2024-01-24")
    load(lab, "2024-01-26")
    assert lab.run("2024-01-26 05:00").state == "success"

    ended = lab.run(NOW)

    assert (ended.state, ended.failed) == ("failed", ["metadag_alerts"])
    assert f"fact {days(25)} is late: it has not passed within 6 hour(s) of becoming due, and raw.events" in ended.log
    assert (len(counts(lab)), flagged(lab, "daily", "waiting")) == (29, [(days(25, 26), "missing")])
    assert lab.status("fact", NOW)[1] == (days(25), "missing", "waiting", "late")
    (cause,) = why(lab, "daily", "2024-01-26")["causes"]
    assert (cause["model"], cause["first"], cause["flags"]) == ("raw.events", "2024-01-25", ["unready"])
    assert [hold["model"] for hold in cause["holds"]] == ["fact", "daily"]

    ended = lab.run(NOW, accept={"model": "raw.events", "date": "2024-01-25", "reason": "A holiday."})

    assert ended.state == "success", ended.log
    assert (len(counts(lab, "daily")), lab.status("fact", NOW)[1]) == (29, (days(25), "passed", "empty", "accepted"))


def test_a_day_is_released_through_its_reader_only_by_date_and_only_if_it_is_not_ready(step_lab):
    lab = step_lab
    declare(lab, ready_when=READY)
    chain(lab)
    load(lab, last="2024-01-28")
    lab.run(NOW)

    for date in (None, "2024-01-28"):
        with pytest.raises(InputError, match="nothing to accept"):
            accept(lab, "fact", date)
    accept(lab, "fact", "2024-01-29")
    assert lab.run(NOW).built["fact"] == [days(29)]


def test_status_exits_1_on_the_states_and_flags_that_it_is_given(step_lab):
    lab = step_lab
    declare(lab, ready_when=READY)
    chain(lab, due_within_hours=6)
    load(lab, last="2024-01-29")
    lab.run(NOW)

    def exit_code(as_of, words):
        return metadag(lab.folder, "status", "--as-of", as_of, "--fail-on", words).returncode

    assert (exit_code(f"{NOW} 05:00", "failed,late"), exit_code(f"{NOW} 07:00", "Failed, LATE")) == (0, 1)
    assert exit_code(NOW, "lat") == 2


@pytest.mark.parametrize("condition", ["abs(amount) > 0", "extract(day from date) > 1", "sum(amount)", "max(nope) > 1"])
def test_a_condition_that_is_no_aggregate_is_refused(step_lab, condition):
    declare(step_lab, ready_when=condition)
    chain(step_lab)
    load(step_lab)

    ended = step_lab.run(NOW)

    assert "raw.events (models/sources.yml): meta.incrementality.ready_when must be a true or false" in ended.log
    assert (ended.failed, step_lab.exists("fact")) == (["fact.plan"], False)


def test_days_of_a_zone_are_judged_whole_across_a_change_of_the_clocks(step_lab):
    lab = step_lab
    declare(lab, date_column="loaded_at", ready_when="count(*) = 24 and 'a%' like 'a%' -- hours")
    sql = f"select id, loaded_at from {RAW} where {{{{ metadag.incremental_date_condition() }}}}"
    lab.batched("fact", sql=sql, start_date="2024-03-29", date_column="loaded_at", timezone="Europe/Berlin")
    lab.sql(
        "insert into @.events (loaded_at) select generate_series("
        "timestamptz '2024-03-29 00:00+01', timestamptz '2024-04-02 23:00+02', '1 hour')"
    )

    assert lab.run("2024-04-03").built == {"fact": ["2024-03-29..2024-03-30", "2024-04-01..2024-04-02"]}


def test_a_table_between_has_to_copy_a_day_after_it_was_found_ready(step_lab):
    lab = step_lab
    declare(lab, ready_when=READY)
    lab.model("staged", f"select * from {RAW}")
    lab.batched("fact", ref("staged"))
    load(lab, last="2024-01-29")
    load(lab, "2024-01-30", rows=3)
    lab.run(NOW)
    load(lab, "2024-01-30", rows=21)

    ended = lab.run(NOW, select="fact")

    assert (ended.built, "has not been built since those days were found ready" in ended.log) == ({}, True)
    assert lab.plan(NOW) == {"fact": [(days(30), "missing")]}
    assert (lab.run(NOW).state, counts(lab)["2024-01-30"]) == ("success", 24)
