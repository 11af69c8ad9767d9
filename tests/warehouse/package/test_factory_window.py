"""The macros under the vars that the factory passes."""

from datetime import UTC, date, datetime

import pytest

from support.plain_dbt import DuckDatabase, Project

DAYS = """
    create table raw_events as
    select cast(day as date) as date, 1 as amount
    from generate_series(timestamp '2023-06-01', timestamp '2023-08-30', interval '1 day') as days (day)
"""
EVENTS = "select * from raw_events where {{ metadag.incremental_date_condition() }}"


def batch(start, end):
    return {"start_date": start[:10], "days_max": 1, "metadag_window": {"start": start, "end": end}}


def test_the_window_is_used_exactly_even_with_a_full_refresh(project, db):
    db.run(DAYS)
    sql = EVENTS.replace("()", "(date='2023-08-01')")
    project.batched("events", sql, {"start_date": "2023-07-02", "end_date": "2023-07-02", "lookback": 5})
    project.succeed("run", vars=batch("2023-06-01", "2023-06-11"))
    outcome = project.succeed("run", "--full-refresh", vars=batch("2023-07-01", "2023-07-04"))
    assert db.run("select date from analytics.events order by 1") == [(date(2023, 7, day),) for day in (1, 2, 3)]
    assert "metadag:" not in outcome.log


def test_a_rolling_model_reads_around_its_window_through_ephemeral_parents(anywhere):
    project, db = anywhere, anywhere.db
    db.run(DAYS)
    project.model(
        "nearby",
        "select * from raw_events as e where {{ metadag.read_date_condition('e.date') }}",
        materialized="ephemeral",
    )
    project.model("between", "select * from {{ ref('nearby') }}", materialized="ephemeral")
    sql = """
        select * from (
            select date as day, min(date) over () as first_read, max(date) over () as last_read
            from {{ ref('between') }}
        ) as sums where {{ metadag.incremental_date_condition() }}
    """
    reads = {"start_date": "2023-06-01", "date_column": "day", "reads_days_before": 6, "reads_days_after": 1}
    project.batched("rolling", sql, reads)
    project.batched("sibling", "select * from {{ ref('nearby') }}", {"start_date": "2023-06-01"})

    for _ in range(2):
        project.succeed("run", "--select", "rolling", vars=batch("2023-07-10", "2023-07-12"))
    assert db.run("select * from analytics.rolling order by 1") == [
        (date(2023, 7, day), date(2023, 7, 4), date(2023, 7, 12)) for day in (10, 11)
    ]


def test_the_bounds_are_typed_literals(anywhere):
    project, db = anywhere, anywhere.db
    sql = """
        select {{ metadag.window_start() }} as date, {{ metadag.window_end() }} as date_end,
            {{ metadag.window_start('timestamp') }} as wall, {{ metadag.window_end('timestamptz') }} as instant
    """
    project.batched("bounds", sql, {"start_date": "2023-06-01", "timezone": "Europe/Berlin"})
    project.succeed("run", vars=batch("2023-07-01", "2023-07-04"))
    assert db.run("select * from analytics.bounds") == [
        (date(2023, 7, 1), date(2023, 7, 4), datetime(2023, 7, 1), datetime(2023, 7, 3, 22, tzinfo=UTC))
    ]


@pytest.mark.parametrize("driver", ["factory", "plain"])
def test_rows_around_midnight_land_once_in_their_day_whatever_the_column_type(anywhere, driver):
    project, db = anywhere, anywhere.db
    db.run("""
        create table raw_events as
        select id, cast(wall as timestamp) as "timestamp", cast(cast(wall as timestamp) as date) as "date",
            cast(wall || '+02:00' as timestamptz) as "end", cast(wall || '+00:00' as timestamptz) as utc
        from (values
            (0, '2023-05-31 23:59:59.999'), (1, '2023-06-01 00:00:00'), (2, '2023-06-01 23:59:59.999'),
            (3, '2023-06-02 00:00:00'), (4, '2023-06-02 23:59:59.999'), (5, '2023-06-03 00:00:00')
        ) as rows (id, wall)
    """)
    zones = {"date": "Europe/Berlin", "timestamp": "Europe/Berlin", "end": "Europe/Berlin", "utc": None}
    for column, zone in zones.items():
        meta = {"start_date": "2023-06-01", "days_max": 1, "date_column": column, "timezone": zone}
        project.batched(f"by_{column}", EVENTS, meta)

    runs = {
        "factory": [batch("2023-06-01", "2023-06-02"), batch("2023-06-02", "2023-06-03")],
        "plain": [{"date": "2023-06-01"}, {}],
    }
    first, second = runs[driver]
    for vars, ids in (first, [1, 2]), (second, [1, 2, 3, 4]), (first, [1, 2, 3, 4]):
        project.succeed("run", vars=vars)
        found = {
            column: [id for (id,) in db.run(f"select id from analytics.by_{column} order by 1")] for column in zones
        }
        assert found == dict.fromkeys(zones, ids)


def test_days_are_as_long_as_the_clocks_make_them(project, db):
    db.run("""
        create table raw_events as
        select generate_series(timestamptz '2018-01-01 00:00Z', timestamptz '2024-12-31 00:00Z', '1 hour') as at
    """)
    days = {
        "spring": ("Europe/Berlin", "2024-03-31", 23),
        "autumn": ("Europe/Berlin", "2024-10-27", 25),
        "no_midnight": ("America/Sao_Paulo", "2018-11-04", 23),
        "two_midnights": ("America/Havana", "2023-11-05", 25),
    }
    for name, (zone, day, _) in days.items():
        project.batched(name, EVENTS, {"start_date": day, "days_max": 1, "date_column": "at", "timezone": zone})
    project.succeed("run")
    assert {name: db.value(f"select count(*) from analytics.{name}") for name in days} == {
        name: hours for name, (_, _, hours) in days.items()
    }


def test_hours_load_once_across_a_repeated_hour(anywhere):
    project, db = anywhere, anywhere.db
    db.run("""
        create table raw_events as
        select at_time as instant, at_time at time zone 'Europe/Berlin' as wall
        from generate_series(
            timestamptz '2024-10-26 22:30:00+00', timestamptz '2024-10-28 22:30:00+00', interval '1 hour'
        ) as hours (at_time)
    """)
    hourly = {"start_date": "2024-10-27", "end_date": "2024-10-27", "grain": "hour", "timezone": "Europe/Berlin"}
    for column in "instant", "wall":
        project.batched(column, EVENTS, {**hourly, "date_column": column})

    def counts():
        return [
            db.run(f"select count(*), count(distinct instant) from analytics.{name}")[0] for name in ("instant", "wall")
        ]

    project.succeed("run", vars=batch("2024-10-27 00:00:00+02:00", "2024-10-27 02:00:00+01:00"))
    assert counts() == [(3, 3), (2, 2)]
    project.succeed("run", vars=batch("2024-10-27 02:00:00+01:00", "2024-10-27 03:00:00+01:00"))
    assert counts() == [(4, 4), (4, 4)]
    project.succeed("run")
    assert counts() == [(25, 25), (25, 25)]


def test_the_window_is_pushed_down_to_the_scan(anywhere):
    project, db = anywhere, anywhere.db
    db.run(DAYS)
    project.batched("events", EVENTS, {"start_date": "2023-06-01"})
    sql = project.succeed("compile", vars=batch("2023-07-01", "2023-07-04")).sql("events")
    plan = str(db.run(f"explain {sql}")).lower()
    assert "'2023-07-01'::date" in plan
    assert "typeof" not in plan


def test_duckdbs_nanosecond_timestamps_are_wall_clock_times_too(tmp_path):
    db = DuckDatabase(tmp_path / "tiny.duckdb", session_zone="Asia/Tokyo")
    db.run("create table raw_events as select unnest(['2023-05-31 23:00', '2023-06-01 23:00'])::timestamp_ns as date")
    project = Project(tmp_path, db)
    project.batched("events", EVENTS, {"start_date": "2023-06-01", "timezone": "Europe/Berlin"})
    project.succeed("run", vars=batch("2023-06-01", "2023-06-02"))
    assert db.run("select date from analytics.events") == [(datetime(2023, 6, 1, 23),)]


def test_a_project_can_swap_in_the_standard_sql_that_other_warehouses_get(project, db):
    db.run(DAYS)
    override = """
        {% macro postgres__compare_time(column, operator, moment, unit) %}
            {{ return(metadag.default__compare_time(column, operator, moment, unit)) }}
        {% endmacro %}
    """
    project.write("macros/dialect.sql", override)
    project.batched("events", EVENTS, {"start_date": "2023-06-01"})
    outcome = project.succeed("run", vars=batch("2023-07-01", "2023-07-03"))
    assert """("date" >= date '2023-07-01' and "date" < date '2023-07-03')""" in outcome.sql("events")
    assert db.run("select date from analytics.events order by 1") == [(date(2023, 7, 1),), (date(2023, 7, 2),)]
