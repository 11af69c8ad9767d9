"""Which days plain dbt loads, with no factory to choose them."""

from datetime import UTC, date, datetime, timedelta

EVENTS = "select * from raw_events where {{ metadag.incremental_date_condition() }}"
SUMMER = {"start_date": date(2023, 6, 1), "days_max": 60}


def load(db, first, last, version=1):
    db.run(f"""
        create table if not exists raw_events (date date, version int);
        insert into raw_events
        select cast(day as date), {version}
        from generate_series(timestamp '{first}', timestamp '{last}', interval '1 day') as days (day)
    """)


def span(db, model, where="true"):
    first, last, rows = db.run(f"select min(date), max(date), count(*) from analytics.{model} where {where}")[0]
    return str(first), str(last), rows


def today(offset=0):
    return datetime.now(UTC).date() + timedelta(offset)


def test_history_loads_in_batches_and_dates_rewrite_only_their_days(anywhere):
    project, db = anywhere, anywhere.db
    load(db, "2023-06-01", "2023-08-30")
    project.batched("events", EVENTS, SUMMER)

    outcome = project.succeed("run")
    assert span(db, "events") == ("2023-06-01", "2023-07-30", 60)
    assert outcome.deprecations == []
    project.succeed("run")
    assert span(db, "events") == ("2023-06-01", "2023-08-30", 91)

    db.run("update raw_events set version = 2")
    project.succeed("run")
    assert span(db, "events", "version = 1") == ("2023-06-01", "2023-08-30", 91)

    project.succeed("run", vars={"start_date": "2023-07-01", "days_max": 31})
    assert span(db, "events", "version = 2") == ("2023-07-01", "2023-07-31", 31)

    db.run("update raw_events set version = 3")
    project.succeed("run", vars={"date": "2023-08-30"})
    assert span(db, "events", "version = 3") == ("2023-08-30", "2023-08-30", 1)
    assert span(db, "events") == ("2023-06-01", "2023-08-30", 91)
