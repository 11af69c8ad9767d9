"""Meta, vars and arguments as people type them."""

from datetime import date

from support.typed_dates import CLEAR_DATES, UNCLEAR_DATES

BOUNDS = "select {{ metadag.window_start() }} as date, {{ metadag.window_end() }} as date_end"
FILTERED = "select * from raw_events where {{ metadag.incremental_date_condition() }}"


def test_untidy_values_give_the_clean_window(project, db):
    spellings = [
        {"start_date": date(2024, 2, 1), "days_max": 3},
        {"start_date": "2024/02/01", "days_max": "3"},
        {"start_date": 20240201, "end_date": "2024-02-03 00:00 UTC"},
        {"start_date": "2024-2-1", "days_max": 3.0, "end_date": "9999-12-31"},
        {"start_date": "2024-02-01 00:00:00", "days_max": " 3 ", "grain": " Day "},
        {"start_date": "2024-02-01T00:00:00.000Z", "days_max": 3, "timezone": " america/new_york "},
        {"start_date": " 2024-02-01 ", "days_max": 3, "end_date": "", "lookback": " ", "grain": "", "date_column": ""},
        {"start_date": "2024-02-01", "days_max": 99999999, "end_date": "2024/2/3", "date_column": " Date "},
    ]
    for number, meta in enumerate(spellings):
        project.batched(f"spelling_{number}", BOUNDS, meta)
    project.succeed("run", vars={"date": "", "start_date": " ", "days_max": "", "metadag_window": ""})
    found = [db.run(f"select * from analytics.spelling_{number}") for number in range(len(spellings))]
    assert found == [[(date(2024, 2, 1), date(2024, 2, 4))]] * len(spellings)


def test_a_date_is_read_if_it_can_mean_only_one_day(project, db):
    unclear = [*UNCLEAR_DATES, ("30 Feb 2024", "is not in the calendar"), ("1 Feb 2024 12:00", "has a time of day")]
    for kind, dates in (("clear", CLEAR_DATES), ("unclear", unclear)):
        for number, (typed, _) in enumerate(dates):
            project.batched(f"{kind}_{number}", BOUNDS, {"start_date": typed})
    outcome = project.invoke("run")
    for number, (typed, day) in enumerate(CLEAR_DATES):
        assert str(db.value(f"select date from analytics.clear_{number}")) == day, typed
    for number, (_, says) in enumerate(unclear):
        assert says in outcome.error(f"unclear_{number}")


def test_bad_meta_and_arguments_name_the_model_the_key_and_the_mend(project, db):
    db.run("create table raw_events (date date)")
    mistakes = {
        "no_start": ({"start_date": None}, "start_date is missing. Set it to the first day"),
        "ambiguous": ({"start_date": "01/02/2024"}, 'start_date is "01/02/2024", which is ambiguous. Write'),
        "at_noon": ({"start_date": "2024-02-01 12:00"}, 'start_date is "2024-02-01 12:00", which has a time of day'),
        "reversed": ({"end_date": "2024-01-31"}, "end_date is before start_date"),
        "zero_days": ({"days_max": 0}, 'days_max is "0". Write a whole number, 1 or more'),
        "half_day": ({"days_max": 1.5}, 'days_max is "1.5". Write a whole number'),
        "boolean": ({"lookback": True}, 'lookback is "True". Write a whole number'),
        "negative": ({"days_back_from_today": -1}, 'days_back_from_today is "-1". Write a whole number, 0 or more'),
        "weekly": ({"grain": "week"}, 'grain is "week". Write one of: hour, day, month, year'),
        "no_such_zone": ({"timezone": "Berlin"}, 'timezone is "Berlin". Write an IANA time zone'),
        "expression": ({"date_column": "date(at)"}, 'date_column is "date(at)". Write the plain name'),
    }
    for name, (meta, _) in mistakes.items():
        project.batched(name, FILTERED, {"start_date": "2024-02-01", **meta})
    project.batched("scalar", FILTERED, "daily")
    project.batched("zero_argument", FILTERED.replace("()", "(days_max=0)"), {"start_date": "2024-02-01"})
    project.batched("named", FILTERED.replace("()", "('2024-02-01')"), {"start_date": "2024-02-01"})
    project.batched("bad_type", BOUNDS.replace("()", "('text')"), {"start_date": "2024-02-01"})

    outcome = project.invoke("run")
    for name, (_, message) in mistakes.items():
        assert f"{name}: meta.incrementality.{message}" in outcome.error(name)
    assert 'scalar: meta.incrementality is "daily". Write a mapping' in outcome.error("scalar")
    assert 'zero_argument: the argument days_max is "0"' in outcome.error("zero_argument")
    assert "Pass this, ref(...) or source(...)" in outcome.error("named")
    assert "Write one of: date, timestamp, timestamptz" in outcome.error("bad_type")
    assert db.value("select count(*) from pg_tables where schemaname = 'analytics'") == 0


def test_bad_vars_never_reach_sql(project, db):
    project.batched("events", BOUNDS, {"start_date": "2023-01-01"})
    for vars, message in [
        ({"date": "07/08/2023"}, 'var date is "07/08/2023", which is ambiguous'),
        ({"date": "2023-02-30"}, 'var date is "2023-02-30", which is not in the calendar'),
        ({"start_date": "2023-07-01'"}, 'var start_date is "2023-07-01\'", which is not a date'),
        ({"days_max": "3'"}, 'var days_max is "3\'"'),
        ({"metadag_window": {"start": "2023-07-01"}}, "var metadag_window is"),
        ({"metadag_window": {"start": "2023-07-02", "end": "2023-07-01"}}, "var metadag_window is"),
    ]:
        outcome = project.invoke("run", vars=vars)
        assert f"events: {message}" in outcome.error("events")
        assert outcome.sql("events") is None
    assert db.value("select to_regclass('analytics.events')") is None


def test_a_date_column_that_is_missing_or_holds_no_dates_is_explained(project, db):
    db.run("""
        create schema analytics;
        create table analytics.unnamed as select current_date as day;
        create table analytics.textual as select text '2024-02-01' as date;
        create table analytics.hourly as select current_date as date;
        create table analytics.endless as select date '9999-12-31' as date;
    """)
    for name in "unnamed", "textual", "endless":
        project.batched(name, FILTERED, {"start_date": "2024-02-01"})
    project.batched("hourly", FILTERED, {"start_date": "2024-02-01", "grain": "hour"})
    outcome = project.invoke("run")
    assert 'no column "date". Set meta.incrementality.date_column to one of: day' in outcome.error("unnamed")
    assert "Name a date or timestamp column" in outcome.error("textual")
    assert "Name a timestamp column" in outcome.error("hourly")
    assert "no day follows it" in outcome.error("endless")
