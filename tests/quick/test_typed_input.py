"""Meta and conf as people type them."""

from datetime import date, datetime
from pathlib import Path

import pytest

from metadag.cli import options
from metadag.errors import InputError
from metadag.periods import Calendar
from metadag.planning.request import read_conf
from metadag.project.manifest import read_project
from metadag.project.nodes import Kind
from support.manifests import batched, data_test, manifest, node
from support.typed_dates import CLEAR_DATES, UNCLEAR_DATES

FIRST_OF_FEBRUARY = [
    "2024-02-01",
    "2024/02/01",
    "2024-2-1",
    "2024.02.01",
    "20240201",
    20240201,
    " 2024-02-01\t",
    "\u00a02024-02-01\u00a0",
    "2024-02-01 00:00:00",
    "2024-02-01 0:00",
    "2024-02-01T00:00:00.000Z",
    "2024-02-01t00:00:00+00:00",
    "2024-02-01 00:00:00 UTC",
    date(2024, 2, 1),
    datetime(2024, 2, 1),
]
NO_DATES = [
    *UNCLEAR_DATES,
    ("01/02/2024", "ambiguous"),
    ("30 Feb 2024", "not a real date"),
    ("1.2.24", "ambiguous"),
    ("01/02/2024 00:00", "ambiguous"),
    ("2024-02-30", "not a real date"),
    ("2024-02-01'; drop table t; --", "not a date"),
    ("0024-02-01", "Check the year"),
    ("yesterday", "not a date"),
    (45323, "not a date"),
    (True, "not a date"),
]


def read(made, *others):
    project = read_project(manifest(made, *others))
    return project.nodes[made["unique_id"]], project


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("typed", FIRST_OF_FEBRUARY, ids=repr)
def test_each_spelling_of_a_date_is_that_day_in_any_zone(typed, zone):
    calendar = Calendar("day", zone)
    model, _ = read(batched("m", start_date=typed, end_date=typed, timezone=zone))

    assert calendar.label(*model.batching.range) == "2024-02-01..2024-02-01"
    assert read_conf({"date": typed}).days(calendar) == model.batching.range


@pytest.mark.parametrize(("typed", "day"), CLEAR_DATES)
def test_a_date_that_can_mean_only_one_day_is_that_day_in_meta_conf_and_flags(typed, day):
    model, project = read(batched("m", start_date=typed, end_date=typed))

    assert not project.problems
    assert Calendar().describe(model.batching.range) == f"{day}..{day}"
    assert read_conf({"date": typed}).days(Calendar()) == model.batching.range
    assert options.request({"start_date": typed, "end_date": typed}).conf.days(Calendar()) == model.batching.range


def test_a_time_after_a_month_name_names_its_hour():
    hours = Calendar("hour")
    assert hours.describe(read_conf({"date": "Feb 1, 2024 7:30"}).days(hours)).startswith("2024-02-01T07:00+00:00..")


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("{ok: 1, e: 2024-13-45}", "--vars: the value of e .*month must be in 1..12.*in quotes"),
        ("{e: [{at: 2024-02-01 25:00:00}]}", "--vars: the value of e .*in quotes"),
        ("{e: !!int s3cret}", "--vars: the value of e "),
        ("{e: !!bool s3cret}", "--vars: the value of e "),
        ("{e: {2024-01-01: 1}}", "--vars: the value of e .*in quotes"),
        ("{e: &loop [*loop]}", "--vars: the value of e "),
        ("{2024-01-01: a}", "--vars .*in quotes"),
        ("{a: s3cret", "--vars is not a YAML mapping"),
    ],
)
def test_vars_that_cannot_be_read_are_refused_by_name_and_never_shown(typed, says):
    with pytest.raises(InputError, match=says) as refused:
        options.settings(Path(), None, None, typed)
    assert "s3cret" not in str(refused.value)


def test_vars_keep_their_types():
    vars = options.settings(Path(), None, None, "{a: 2024-02-01, b: '2024-13-45', c: {1: x}}").vars
    assert vars == {"a": date(2024, 2, 1), "b": "2024-13-45", "c": {1: "x"}}


@pytest.mark.parametrize(("typed", "says"), NO_DATES)
def test_what_is_no_clear_date_is_refused_in_meta_and_conf(typed, says):
    (problem,) = read(batched("m", start_date=typed))[1].problems

    assert problem.level == "error"
    assert says in problem.message
    with pytest.raises(InputError, match=says):
        read_conf({"date": typed})


@pytest.mark.parametrize("typed", [30, "30", " 30 ", 30.0, "30.0", "30.00", "+30", "030"], ids=repr)
def test_each_spelling_of_a_number_is_that_number(typed):
    model, _ = read(batched("m", days_max=typed, meta={"testing": {"days_max": typed}}))

    assert model.batching.days_max == model.testing.days_max == read_conf({"batch_days": typed}).batch_days == 30


@pytest.mark.parametrize("typed", ["1.000", "1,000", 1.5, "30 days", True, [30], -1, 0], ids=repr)
def test_what_is_no_clear_count_is_refused(typed):
    (problem,) = read(batched("m", days_max=typed))[1].problems

    assert problem.message.startswith("meta.incrementality.days_max: ")
    with pytest.raises(InputError, match="batch_days"):
        read_conf({"batch_days": typed})


def test_case_and_stray_spaces_do_not_matter():
    freshness = {"unit": " Hour", "max_delay": "0", "timezone": "utc"}
    meta = {"testing": {"data_freshness": freshness}, "wait_for_tests": " ALL "}
    model, _ = read(
        batched("m", meta=meta, grain=" Day ", timezone="europe/berlin ", ordered="Yes ", date_column=" día ")
    )

    assert (model.batching.calendar, model.batching.ordered) == (Calendar("day", "Europe/Berlin"), True)
    assert (model.date_column, model.wait_for_tests) == ("día", "all")
    assert model.testing.data_freshness.model_dump() == {
        "column": None,
        "unit": "hour",
        "max_delay": 0,
        "timezone": "UTC",
    }


def test_empty_values_count_as_absent_and_zero_does_not():
    form = {"date": "", "start_date": None, "end_date": " ", "days_max": "", "select": [], "full_refresh": ""}
    model, _ = read(batched("m", end_date="", days_max=None, timezone=" ", days_back_from_today="0"))

    conf = read_conf(form)
    assert not (conf.has_dates or conf.select or conf.full_refresh)
    assert (model.batching.end_date, model.batching.days_max, model.batching.days_back_from_today) == (None, 30, 0)


@pytest.mark.parametrize(("typed", "meant"), [("False", False), (" no", False), ("0", False), ("TRUE", True)])
def test_a_switch_is_read_the_same_in_conf_and_in_each_meta_key(typed, meant):
    old = node("old", meta={"deprecated": typed})
    test = data_test("t", [old], "own", meta={"windowed": typed})
    yes = data_test("yes", [old], "own", meta={"windowed": "yes"})
    _, project = read(node("m", [old]), old, test, yes)

    assert read_conf({"full_refresh": typed}).full_refresh is meant
    assert bool(project.problems) is meant
    assert (project.tests["test.p.t"].kind is Kind.ROW_BY_ROW) is meant
    assert project.tests["test.p.yes"].kind is Kind.ROW_BY_ROW


@pytest.mark.parametrize("typed", [["a", "b"], [" a", "b "], "a, b", ["a", None, "b"]], ids=repr)
def test_names_to_wait_for_may_be_a_list_or_a_line(typed):
    a, b = node("a"), node("b")

    assert read(node("m", [a, b], meta={"wait_for_tests": typed}), a, b)[0].wait_for_tests == ("a", "b")
