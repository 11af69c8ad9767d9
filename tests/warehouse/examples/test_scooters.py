from datetime import date

import pytest

EVENTS_BY_DAY = """
    select cast("timestamp" as date), count(*), count(distinct (user_id, "timestamp", type_id))
    from scooters_raw.events group by 1 order by 1
"""


@pytest.fixture(scope="module", params=["postgres", "duckdb"])
def built(request, make_example):
    """Ten days, built in two batches."""
    scooters = make_example("scooters", request.param)
    scooters.load(until="2023-06-11")
    for start in ("2023-06-01", "2023-06-06"):
        scooters.dbt("build", "--vars", f"{{start_date: {start}, days_max: 5}}")
    return scooters


def test_a_busy_summer_with_duplicates_is_followed_by_a_trickle(make_example):
    scooters = make_example("scooters", "duckdb")
    scooters.load(until="2023-10-01")

    days = scooters.sql(EVENTS_BY_DAY)
    assert (days[0][0], days[-1][0], len(days)) == (date(2023, 6, 1), date(2023, 9, 30), 122)
    assert all(3300 < distinct < rows < 4100 for _, rows, distinct in days[:91])
    assert all(rows < 50 for _, rows, _ in days[91:])


def test_repeated_loads_on_postgres_equal_one_load_on_duckdb(make_example):
    in_steps, at_once = make_example("scooters", "postgres"), make_example("scooters", "duckdb")
    for until in ("2023-06-03", "2023-06-05", "2023-06-05"):
        in_steps.load(until=until)
    at_once.load(until="2023-06-05")

    assert len(at_once.sql(EVENTS_BY_DAY)) == 4
    assert in_steps.rows("scooters_raw.events") == at_once.rows("scooters_raw.events")


def test_the_rolling_sum_reaches_into_the_batch_before(built):
    rides = [
        count
        for _, count in built.sql("""
            select cast("timestamp" as date), count(distinct (user_id, "timestamp"))
            from scooters_raw.events where type_id = 2 group by 1 order by 1
        """)
    ]

    rolling = built.sql('select rides_7d from scooters.events_rolling_7d order by "date"')
    assert rolling == [(sum(rides[max(day - 6, 0) : day + 1]),) for day in range(10)]
    assert built.sql("select sum(rides) from scooters.mart_weekly_usage") == [(sum(rides),)]


def test_a_planted_duplicate_fails_the_test_of_events_full(built):
    built.sql("insert into scooters.events_clean select * from scooters.events_clean limit 1")

    outcome, _ = built.try_dbt("test")

    assert [result.node.name for result in outcome.result if result.status != "pass"] == [
        "metadag_unique_key_meta_events_full_"
    ]
