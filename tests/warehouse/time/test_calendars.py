"""Grains and time zones, also mixed in one graph."""

from datetime import date

import pytest

from support.days import days
from support.lab import RAW, ref

pytestmark = pytest.mark.without_airflow

TICKS = "select at from {{ source('raw', 'ticks') }} where {{ metadag.incremental_date_condition() }}"
PER_DAY = """
    select cast(at at time zone '%s' as date) as date, count(*) as hours from {{ ref('ticks') }}
    where at >= {{ metadag.window_start('timestamptz') }} and at < {{ metadag.window_end('timestamptz') }}
    group by 1
"""


def ticks(lab, first, last, kind="timestamptz", **incrementality):
    """A model over a source with one row for each hour, in a database whose sessions are in Tokyo."""
    lab.db.run(f"alter database {lab.db.name} set timezone = 'Asia/Tokyo'")
    lab.db.run(f"create table raw.ticks as select generate_series(%s::{kind}, %s::{kind}, '1 hour') as at", first, last)
    lab.source({"name": "ticks"})
    lab.batched("ticks", sql=TICKS, date_column="at", **incrementality)


def recorded_rows(lab, model):
    return [rows for event in lab.events(model) for *_, rows in event["rows"]]


@pytest.mark.parametrize(
    ("kind", "first", "as_of", "hours"),
    [
        ("timestamptz", "2024-03-30", "2024-04-02", [24, 23, 24]),
        ("timestamptz", "2024-10-26", "2024-10-29", [24, 25, 24]),
        ("timestamp", "2024-10-26", "2024-10-29", [24, 24, 24]),
    ],
)
def test_berlin_days_hold_the_hours_of_its_wall_clock(lab, kind, first, as_of, hours):
    ticks(lab, "2024-03-01 00:00Z", "2024-11-30 00:00Z", kind, start_date=first, timezone="Europe/Berlin", days_max=2)
    assert lab.run(as_of).state == "success"
    local = "at at time zone 'Europe/Berlin'" if kind == "timestamptz" else "at"
    counted = lab.db.run(f"select count(*) from analytics.ticks group by cast({local} as date) order by min(at)")
    assert [count for (count,) in counted] == hours
    assert sorted(recorded_rows(lab, "ticks")) == sorted(hours)


def test_an_hourly_model_feeds_a_daily_one_only_complete_days(lab):
    ticks(lab, "2024-01-01 00:00Z", "2024-01-04 00:00Z", grain="hour")
    lab.batched("daily", sql=PER_DAY % "UTC")
    dag = lab.dag()
    ended = lab.run("2024-01-02 23:30", dag)
    assert ended.built == {"ticks": ["2024-01-01T00:00+00:00..2024-01-02T22:00+00:00"], "daily": [days(1)]}

    ended = lab.run("2024-01-03 00:30", dag)
    assert ended.built == {"ticks": ["2024-01-02T23:00+00:00..2024-01-02T23:00+00:00"], "daily": [days(2)]}
    assert lab.rows("daily", "date, hours") == [(date(2024, 1, 1), 24), (date(2024, 1, 2), 24)]


@pytest.mark.parametrize(("kind", "rows"), [("timestamptz", 25), ("timestamp", 24)])
def test_the_hour_that_occurs_twice_loses_and_doubles_no_row(lab, kind, rows):
    zone = {"timezone": "Europe/Berlin", "grain": "hour"}
    ticks(lab, "2024-10-26 00:00Z", "2024-10-29 00:00Z", kind, start_date="2024-10-27", **zone)
    dag = lab.dag()
    # The first run ends between the two hours that the wall clock calls 02:00.
    assert [lab.run(as_of, dag).state for as_of in ("2024-10-27T01:00Z", "2024-10-28")] == ["success"] * 2
    assert lab.db.run("select count(*), count(distinct at) from analytics.ticks") == [(rows, rows)]


def test_a_day_in_new_york_waits_for_and_follows_both_utc_days_that_it_spans(lab):
    ticks(lab, "2024-01-01 00:00Z", "2024-01-09 00:00Z")
    lab.batched("local", sql=PER_DAY % "America/New_York", timezone="America/New_York")
    dag = lab.dag()
    assert lab.run("2024-01-06T12:00Z", dag).built == {"ticks": [days(1, 5)], "local": [days(1, 4)]}

    lab.db.run("delete from raw.ticks where at in ('2024-01-03 01:00Z', '2024-01-03 20:00Z')")
    assert lab.run("2024-01-06T12:00Z", dag, date="2024-01-03").built == {"ticks": [days(3)], "local": [days(2, 3)]}
    assert [hours for _, hours in lab.rows("local", "date, hours")] == [24, 23, 23, 24]


@pytest.mark.parametrize(("zone", "grain", "rows"), [("CET", "day", 24), ("Australia/Lord_Howe", "hour", 1)])
def test_a_zone_means_what_it_does_to_python_whatever_postgres_makes_of_its_name(lab, zone, grain, rows):
    ticks(lab, "2024-06-29 00:45Z", "2024-07-06 00:45Z", start_date="2024-07-01", timezone=zone, grain=grain)
    dag = lab.dag()
    lab.run("2024-07-05", dag, date="2024-07-03")
    lab.run("2024-07-05", dag)
    assert lab.db.run("select count(*), count(distinct at) from analytics.ticks") == [(96, 96)]
    assert recorded_rows(lab, "ticks") == [rows] * (96 // rows)


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
def test_naming_the_hour_that_occurs_twice_builds_both(lab, kind):
    lab.db.run(f"create table raw.ticks (at {kind}, n int)")
    lab.db.run("insert into raw.ticks values ('2023-10-29 02:30+02', 1), ('2023-10-29 02:30+01', 1)")
    lab.source({"name": "ticks"})
    meta = {"date_column": "at", "timezone": "Europe/Berlin", "grain": "hour", "start_date": "2023-10-29"}
    lab.batched("ticks", sql=TICKS.replace("select at", "select *"), **meta)
    dag = lab.dag()
    lab.run("2023-10-30", dag)
    lab.db.run("update raw.ticks set n = 2")
    lab.run("2023-10-30", dag, date="2023-10-29 02:00")
    assert lab.rows("ticks", "n") == [(2,), (2,)]


def test_months_and_years_are_built_when_complete_and_again_for_one_restated_day(lab):
    summed = (
        "select cast(date_trunc('%s', date) as date) as date, sum(amount) as amount from %s "
        "where {{ metadag.incremental_date_condition() }} group by 1"
    )
    lab.batched("a", RAW, days_max=1000)
    lab.batched("monthly", sql=summed % ("month", ref("a")), grain="month", days_max=1000)
    lab.batched("yearly", sql=summed % ("year", ref("monthly")), grain="year")
    lab.load(last="2025-02-20")
    dag = lab.dag()
    built = lab.run("2025-02-15", dag).built
    assert (built["monthly"], built["yearly"]) == (["2024-01-01..2025-01-31"], ["2024-01-01..2024-12-31"])

    lab.db.run("update raw.events set amount = 11 where date = '2024-02-29'")
    assert lab.run("2025-02-15", dag, date="2024-02-29").built["monthly"] == ["2024-02-01..2024-02-29"]
    assert lab.rows("yearly", "date, amount") == [(date(2024, 1, 1), 376)]
