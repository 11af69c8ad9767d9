import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import psycopg2

RAW = """
    create table raw_events as
    select date '2023-06-01' + cast(n as int) as date, cast(n as int) as id, 1 as amount
    from generate_series(0, 5) as g (n)
"""
EVENTS = "select * from raw_events where {{ metadag.incremental_date_condition() }}"
JUNE = {"start_date": "2023-06-01"}
FIRST_DAYS = {"start_date": "2023-06-01", "days_max": 3}


def ids(db, model="events"):
    return [id for (id,) in db.run(f"select id from analytics.{model} order by 1")]


def test_rows_gone_from_the_source_go_and_a_failed_insert_keeps_the_old_ones(anywhere):
    project, db = anywhere, anywhere.db
    db.run(RAW)
    db.run("create schema analytics; create table analytics.events (date date, id int, amount int not null)")
    project.batched("events", EVENTS, JUNE)
    project.succeed("run")

    db.run("delete from raw_events where id in (1, 4); update raw_events set amount = null")
    assert "null" in project.invoke("run", vars=FIRST_DAYS).error("events").lower()
    assert ids(db) == [0, 1, 2, 3, 4, 5]

    db.run("update raw_events set amount = 2")
    project.succeed("run", vars=FIRST_DAYS)
    assert ids(db) == [0, 2, 3, 4, 5]


def test_an_empty_run_neither_deletes_nor_inserts(project, db):
    db.run(RAW)
    project.batched("events", EVENTS, JUNE)
    project.succeed("run")
    db.run("update raw_events set id = id + 100")
    project.succeed("run", "--empty", vars=FIRST_DAYS)
    assert ids(db) == [0, 1, 2, 3, 4, 5]


def test_the_delete_and_the_hooks_use_the_window_that_the_sql_used(project, db):
    db.run(RAW)
    db.run("create table hooked (start date, finish date)")
    hook = "insert into hooked values ({{ metadag.window_start() }}, {{ metadag.window_end() }})"
    project.batched("resumed", EVENTS, {**JUNE, "days_max": 2}, post_hook=hook)
    sql = EVENTS.replace("()", "(start_date='2023-06-02', days_max=2)") + " and date < {{ metadag.window_end() }}"
    project.batched("pinned", sql, JUNE)
    project.succeed("run")
    db.run("insert into analytics.pinned values ('2023-06-04', 99, 1)")

    project.succeed("run")
    assert ids(db, "resumed") == [0, 1, 2, 3]
    assert ids(db, "pinned") == [1, 2, 99]
    assert db.run("select * from hooked order by 1") == [
        (date(2023, 6, 1), date(2023, 6, 3)),
        (date(2023, 6, 3), date(2023, 6, 5)),
    ]


def test_what_a_rerun_would_double_is_refused(anywhere):
    project, db = anywhere, anywhere.db
    db.run(RAW)
    db.run("create schema analytics")
    models = {
        "spills": EVENTS + " or id > 3",
        "undated": EVENTS + " union all select null, 9, 1",
        "unfiltered": "select * from raw_events",
        "two_windows": EVENTS + " or {{ metadag.incremental_date_condition(date='2023-06-06') }}",
    }
    for name, sql in models.items():
        db.run(f"create table analytics.{name} as select * from raw_events")
        project.batched(name, sql, JUNE)

    outcome = project.invoke("run", vars=FIRST_DAYS)
    assert 'window (2023-06-01..2023-06-03): 2 with "date" from 2023-06-05 to 2023-06-06' in outcome.error("spills")
    assert '1 where "date" is null' in outcome.error("undated")
    assert "replace_window needs a window" in outcome.error("unfiltered")
    assert "two different windows" in outcome.error("two_windows")
    assert {name: ids(db, name) for name in models} == {name: [0, 1, 2, 3, 4, 5] for name in models}


def test_under_the_factory_a_model_may_filter_on_the_vars_itself(project, db):
    db.run(RAW)
    project.batched("events", "select * from raw_events where date = '{{ var('start_date', '') }}'", JUNE)
    batch = {"start_date": "2023-06-02", "days_max": 1, "metadag_window": {"start": "2023-06-02", "end": "2023-06-03"}}
    project.succeed("run", vars=batch)
    project.succeed("run", vars=batch)
    assert ids(db) == [1]


def test_two_writers_of_one_day_leave_it_once(project, db):
    db.run(RAW)
    project.batched("events", EVENTS, JUNE)
    project.succeed("run")
    project.succeed("run", vars=FIRST_DAYS)
    written = (project.root / "target/run/tiny/models/events.sql").read_text()
    lock, delete, _ = written.split(";")

    def dbt_is_waiting():
        return db.value(
            "select count(*) from pg_stat_activity where datname = %s and wait_event_type = 'Lock'", db.name
        )

    # The other writer is dbt's own statements, stopped just before their commit.
    with ThreadPoolExecutor() as pool, closing(psycopg2.connect(**db.login)) as other:
        other.cursor().execute(f"{lock}; {delete}; insert into analytics.events select * from raw_events where id < 3")
        run = pool.submit(project.succeed, "run", vars=FIRST_DAYS)
        while not (dbt_is_waiting() or run.done()):
            time.sleep(0.05)
        other.commit()
        run.result()
    assert ids(db) == [0, 1, 2, 3, 4, 5]


def test_dbt_finds_the_strategy_only_through_the_root_projects_shim(project, db):
    db.run(RAW)
    project.write("macros/metadag.sql", "")
    project.batched("events", EVENTS, JUNE)
    assert "get_incremental_replace_window_sql" in project.invoke("run").error("events")
