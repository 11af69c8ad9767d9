"""Random projects live random histories on Postgres, and end as plain dbt would leave them.

METADAG_DIFFERENTIAL=200 runs the seeds 0 to 199, and METADAG_DIFFERENTIAL=100-200 the seeds 100 to 199.
"""

import os

import pytest

from metadag.periods import MAX_TIME, NO_DAYS, Spans
from metadag.planning import assertions, changes
from metadag.warehouse.columns import TimeColumn
from support.differential.history import History
from support.differential.oracle import Oracle
from support.differential.trial import Fault, Trial, load_source, tables

# Any change to what `History` draws gives each seed another history, so these have to be found again.
KEYS_CROSS_DAYS, KEYS_STAY, DIMENSION_BREAKS, SUMMER_IN_EET = 105, 72, 175, 69
NULL_KEY_IN_A_MICROBATCH = 8
QUICK = [KEYS_CROSS_DAYS, KEYS_STAY, DIMENSION_BREAKS, SUMMER_IN_EET, NULL_KEY_IN_A_MICROBATCH]


def seeds():
    first, _, end = os.environ.get("METADAG_DIFFERENTIAL", "").rpartition("-")
    return range(int(first or 0), int(end)) if end else QUICK


@pytest.mark.parametrize("when", ["after_writing", "before_publishing"])
@pytest.mark.parametrize("seed", seeds())
def test_a_history_ends_as_plain_dbt_would_leave_it(seed, when, tmp_path, db):
    trial = Trial(History(seed), tmp_path, db, when == "before_publishing").live()

    if trial.findings:
        pytest.fail(str(trial), pytrace=False)


def overwritten_days_are_not_built_again(monkeypatch):
    monkeypatch.setattr(changes, "overwritten", lambda *_: NO_DAYS)


def all_later_days_are_built_again(monkeypatch):
    monkeypatch.setattr(changes, "overwritten", lambda node, window, *_: Spans.between(window[1], MAX_TIME))


def a_rebuilt_table_is_tested_on_its_new_days_only(monkeypatch):
    monkeypatch.setattr(assertions, "_may_differ_anywhere", lambda *_: False)


def postgres_is_asked_for_a_rows_day_by_the_zones_name(monkeypatch):
    right = TimeColumn.bucket.fget

    def bucket(column):
        if column.type != "timestamptz" or column.calendar.grain == "hour":
            return right(column)
        return f"cast({column.name} at time zone '{column.calendar.timezone}' as date)"

    monkeypatch.setattr(TimeColumn, "bucket", property(bucket))


@pytest.mark.parametrize(
    ("plant", "seed", "fault", "detail"),
    [
        (overwritten_days_are_not_built_again, KEYS_CROSS_DAYS, Fault.DIFFERS, "events lacks"),
        (all_later_days_are_built_again, KEYS_STAY, Fault.REBUILT, "events read"),
        (a_rebuilt_table_is_tested_on_its_new_days_only, DIMENSION_BREAKS, Fault.FLOWED, "mart"),
        (postgres_is_asked_for_a_rows_day_by_the_zones_name, SUMMER_IN_EET, Fault.DIFFERS, "events lacks"),
    ],
)
def test_a_planted_bug_is_caught(plant, seed, fault, detail, monkeypatch, tmp_path, db):
    plant(monkeypatch)

    trial = Trial(History(seed), tmp_path, db).live()

    assert any(found is fault and detail in text for found, text in trial.findings), str(trial)


def test_the_oracles_one_batch_gives_what_a_batch_for_each_day_gives(tmp_path, db):
    history = History(18)
    project, last = history.project, 3
    assert project.keys_cross_days and project.model("events").extra_days and project.model("balance")
    load_source(db, history)

    Oracle(tmp_path, db, "at_once").build(project, project.start, history.period(last))
    by_day = Oracle(tmp_path, db, "by_day")
    for names in (["events"], [model.name for model in project.models[1:]]):
        for day in range(last):
            by_day.build(project, history.period(day), history.period(day + 1), only=names)

    at_once = tables(db, "at_once", project)
    assert all(at_once.values())
    assert at_once == tables(db, "by_day", project)


def test_refusals_are_few_and_every_history_goes_on_to_two_green_runs():
    histories = [History(seed).runs for seed in range(200)]
    runs = [run for history in histories for run in history]

    assert 0 < sum(bool(run.refusal) for run in runs) < len(runs) / 10
    last_runs = [run for history in histories for run in history[-2:]]
    assert all(run.is_routine and not run.refusal and not run.tests_may_fail for run in last_runs)
