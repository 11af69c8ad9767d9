"""From the runs that Airflow's own timetables make to the days that the planner builds."""

from datetime import timedelta
from types import SimpleNamespace

import pendulum
import pytest
from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, CronTriggerTimetable, MultipleCronTriggerTimetable
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

from metadag.airflow.conf import read_request
from metadag.errors import InputError
from metadag.execution.selection import check_request
from metadag.planning import planner
from metadag.planning.facts import Facts
from metadag.planning.history import History
from metadag.project.graph import Project
from support.world import batched

NEW_YORK = "America/New_York"


@pytest.fixture(params=["true", "false"])
def either_kind_of_interval(request, monkeypatch):
    for kind in ("CRON", "DELTA"):
        monkeypatch.setenv(f"AIRFLOW__SCHEDULER__CREATE_{kind}_DATA_INTERVALS", request.param)


def firings(dag, last):
    """The runs that the scheduler would make with catchup, up to and including the day `last`."""
    timetable, interval = coerce_to_core_timetable(dag.timetable), None
    restriction = TimeRestriction(dag.start_date, None, catchup=True)
    while True:
        info = timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction)
        if str(info.run_after.in_timezone(dag.timezone).date()) > last:
            return
        interval = info.data_interval
        yield {"run_after": info.run_after, "data_interval_start": interval.start, "data_interval_end": interval.end}


def request_of(dag, run_type, **fields):
    blank = {"dag_id": "d", "run_id": "r", "conf": None, "clear_number": 0, "data_interval_end": None}
    return read_request({"dag": dag, "dag_run": SimpleNamespace(run_type=run_type, **blank | fields)}, frozenset())


def planned(request, zone="UTC"):
    """What the run builds of a model that starts in 2024 and has nothing yet."""
    model = batched("a", [], start_date="2024-01-01", days_max=1000, timezone=zone)
    facts = Facts(Project("p", [model]), lambda _: History(), request)
    check_request(facts, [model])
    return [model.batching.calendar.label(batch) for batch in planner.plan(facts, model).batches]


@pytest.mark.parametrize("schedule", ["@daily", "30 23 * * *", timedelta(days=1)])
def test_a_daily_firing_builds_up_to_the_day_before(either_kind_of_interval, schedule):
    dag = DAG("d", schedule=schedule, start_date=pendulum.datetime(2024, 3, 1))
    *_, run = firings(dag, "2024-03-10")
    assert planned(request_of(dag, "scheduled", **run)) == ["2024-01-01..2024-03-09"]
    assert planned(request_of(dag, "backfill", **run)) == ["2024-03-09..2024-03-09"]


@pytest.mark.parametrize("zone", ["UTC", NEW_YORK, "Asia/Tokyo"])
@pytest.mark.parametrize("hour", range(0, 24, 5))
def test_a_conf_date_is_that_day_at_any_hour_with_or_without_a_logical_date(zone, hour):
    dag, now = DAG("d", schedule="@daily"), pendulum.datetime(2024, 5, 11, hour)
    given = {"conf": {"date": "2024-05-09"}, "run_after": now}
    for interval in ({}, {"data_interval_start": now.subtract(days=30), "data_interval_end": now.subtract(days=29)}):
        assert planned(request_of(dag, "manual", **given, **interval), zone) == ["2024-05-09..2024-05-09"]


@pytest.mark.parametrize("run_type", ["manual", "asset_triggered"])
def test_a_run_without_dates_takes_the_moment_it_was_asked_for_as_today(run_type):
    long_ago = {
        "data_interval_start": pendulum.datetime(2024, 2, 1),
        "data_interval_end": pendulum.datetime(2024, 2, 2),
    }
    request = request_of(DAG("d", schedule="@daily"), run_type, run_after=pendulum.datetime(2024, 5, 11, 9), **long_ago)
    assert (planned(request), request.historical) == (["2024-01-01..2024-05-10"], False)


@pytest.mark.parametrize("zone", ["UTC", NEW_YORK])
@pytest.mark.parametrize("cron", ["0 2 * * *", "30 1 * * *"])
@pytest.mark.parametrize("start", ["2024-03-07", "2024-10-31"])
def test_a_night_schedule_names_each_date_once_while_the_clocks_change(either_kind_of_interval, start, cron, zone):
    first = pendulum.parse(start, tz=NEW_YORK)
    dag = DAG("d", schedule=cron, start_date=first)
    dates = [str(first.add(days=offset).date()) for offset in range(1, 6)]
    runs = list(firings(dag, dates[-1]))[-4:]
    assert [planned(request_of(dag, "backfill", **run), zone) for run in runs] == [[f"{d}..{d}"] for d in dates[:-1]]
    assert [planned(request_of(dag, "scheduled", **run), zone) for run in runs] == [
        [f"2024-01-01..{day}"] for day in dates[:-1]
    ]


@pytest.mark.parametrize(
    "schedule",
    [
        "0 */5 * * *",
        "0 6 * * 1-5",
        "@weekly",
        timedelta(hours=31),
        CronTriggerTimetable("0 3 * * *", timezone="UTC", interval=timedelta(days=1)),
        MultipleCronTriggerTimetable("0 1 * * 1", "0 20 * * 4", timezone="UTC"),
        AssetOrTimeSchedule(timetable=CronTriggerTimetable("0 3 * * *", timezone="UTC"), assets=Asset("a")),
        AssetOrTimeSchedule(
            timetable=MultipleCronTriggerTimetable("0 1 * * 1", "0 20 * * 4", timezone="UTC"), assets=Asset("a")
        ),
    ],
)
def test_the_runs_of_a_backfill_share_no_day_and_miss_none(either_kind_of_interval, schedule):
    dag = DAG("d", schedule=schedule, start_date=pendulum.datetime(2024, 2, 1))
    labels = [label for run in firings(dag, "2024-03-10") for label in planned(request_of(dag, "backfill", **run))]
    days = [day for label in labels for day in pendulum.interval(*map(pendulum.parse, label.split(".."))).range("days")]
    assert len(days) > 30
    assert days == [days[0].add(days=offset) for offset in range(len(days))]


def test_only_the_newest_scheduled_run_is_not_historical(either_kind_of_interval):
    # Half a day from the next firing, so that none falls within the test.
    fired = pendulum.now("UTC").subtract(hours=12)
    dag = DAG("d", schedule=f"0 {fired.hour} * * *", start_date=fired.subtract(days=5))
    runs = list(firings(dag, str(fired.date())))[-3:]
    assert [request_of(dag, "scheduled", **run).historical for run in runs] == [True, True, False]


def test_a_today_in_the_future_is_refused():
    now = pendulum.now("UTC")
    request = request_of(DAG("d"), "manual", run_after=now, conf={"as_of": str(now.add(days=3).date())})
    with pytest.raises(InputError, match="is in the future"):
        planned(request)
