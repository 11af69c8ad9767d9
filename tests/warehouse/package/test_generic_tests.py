from datetime import UTC, datetime, timedelta

from support.plain_dbt import check

JUNE_2 = "((date >= '2023-06-02' and date < '2023-06-03') or date is null)"

KEYS = """
    select cast(day as date) as date, "user", kind, note from (values
        ('2023-06-01', 1, 'a', 'old pair'), ('2023-06-01', 1, 'a', 'old pair'),
        ('2023-06-01', 2, null, 'old null pair'), ('2023-06-01', 2, null, 'old null pair'),
        ('2023-06-01', 3, 'a', 'across days'), ('2023-06-02', 3, 'a', 'across days'),
        ('2023-06-01', 4, null, 'null across days'), ('2023-06-02', 4, null, 'null across days'),
        ('2023-06-02', 5, 'a', 'new pair'), ('2023-06-02', 5, 'a', 'new pair'),
        ('2023-06-02', 6, 'a', 'single'), ('2023-06-02', 6, null, 'single')
    ) as keys (day, "user", kind, note)
"""


def stored(project, test, columns):
    return project.db.run(f"select {columns} from analytics_dbt_test__audit.{test} order by {columns}")


def test_repeated_keys_are_found_in_the_whole_table_or_against_the_window(anywhere):
    project = anywhere
    tests = [
        check("unique_key_meta", "from_meta"),
        check("unique_key_meta", "with_day", unique_key=["Date", "user", "kind"]),
        check("unique_key_meta", "expression", unique_key="\"user\" || '-' || coalesce(kind, '')"),
    ]
    project.model("events", KEYS, tests, materialized="table", meta={"unique_key": ["user", "kind"]})
    project.succeed("run")

    plain = project.invoke("test")
    assert plain.failures == {"from_meta": 5, "with_day": 3, "expression": 5}
    assert plain.deprecations == []

    windowed = project.invoke("test", "--store-failures", test_meta={"metadag_filter": JUNE_2})
    assert windowed.failures == {"from_meta": 3, "with_day": 1, "expression": 3}
    assert stored(project, "from_meta", '"user", kind, n_records') == [(3, "a", 2), (4, None, 2), (5, "a", 2)]
    assert windowed.sql("with_day").count('"events"') == 1

    # The factory pins a failure to its days by swapping the filter in the compiled SQL.
    sql = windowed.sql("from_meta")
    assert len(project.db.run(sql.replace(JUNE_2, "date = '2023-06-01'"))) == 4
    assert project.db.run(sql.replace(JUNE_2, "date = '2023-06-03'")) == []


def test_comparing_a_window_with_a_large_table_is_hashed(project, db):
    sql = """
        select date '2023-06-01' + n % 4 as date, n as id, nullif(n % 3, 0) as part from generate_series(1, 100000) as n
    """
    tests = [check("unique_key_meta", "key")]
    project.model("events", sql, tests, materialized="table", unique_key=["id", "part"], post_hook="analyze {{ this }}")
    outcome = project.succeed("build", test_meta={"metadag_filter": JUNE_2})
    plan = str(db.run(f"explain {outcome.sql('key')}"))
    assert "Hash Cond" in plan
    assert "Nested Loop" not in plan
    assert "SubPlan" not in plan


def test_each_kind_of_node_is_tested_by_its_own_meta_and_filters(project, db):
    db.run(f"create table raw_keys as {KEYS}")
    meta = {"unique_key": "user, kind", "testing": {"where": "note <> 'old pair' -- known"}}

    def tests(name):
        return [check("unique_key_meta", name), check("unique_key_meta", f"{name}_where", {"where": "kind is null"})]

    table = {"name": "raw_keys", "config": {"meta": meta}, "data_tests": tests("source")}
    project.declare("sources", {"name": "raw", "schema": "public", "tables": [table]})
    project.write("seeds/seeded.csv", "user,kind,note\n1,a,x\n1,a,x\n2,,x\n2,,x\n3,,old pair\n3,,x\n")
    project.declare("seeds", {"name": "seeded", "config": {"meta": meta}, "data_tests": tests("seed")})
    project.model("inlined", KEYS, tests("ephemeral"), materialized="ephemeral", meta=meta)
    project.model("north", KEYS, tests("north"), alias="events", schema="north", meta=meta)
    project.model("south", KEYS, tests("south"), alias="events", schema="south", meta={"unique_key": "note"})

    assert project.invoke("build").failures == {
        **dict.fromkeys(["source", "ephemeral", "north"], 4),
        **dict.fromkeys(["source_where", "ephemeral_where", "north_where", "seed", "south_where"], 2),
        "seed_where": 1,
        "south": 6,
    }


def test_a_key_fixes_the_day_only_through_the_column_that_the_window_is_on(project):
    sql = """
        select date '2023-01-01' as date, 1 as id, day
        from (values (date '2023-06-01'), (date '2023-06-02')) as days (day)
    """
    key = {"unique_key": ["date", "id"]}
    for block in "testing", "incrementality":
        project.model(
            f"by_{block}", sql, [check("unique_key_meta", block)], meta={**key, block: {"date_column": "day"}}
        )
    outcome = project.invoke("build", test_meta={"metadag_filter": "day = '2023-06-02'"})
    assert outcome.failures == {"testing": 1, "incrementality": 1}


def test_each_failing_row_names_its_condition_and_table(anywhere):
    project = anywhere
    sql = """
        select cast(day as date) as date, id, amount from (values
            ('2023-06-01', 1, -5), ('2023-06-02', 2, null), ('2023-06-02', 3, 500), ('2023-06-02', 4, 5),
            ('2023-06-02', 5, -1)
        ) as orders (day, id, amount)
    """
    conditions = {"positive": "amount > 0 -- refunds are elsewhere", "isn't huge": "amount < 100 or amount is null"}
    tests = [
        check("row_conditions", "from_meta"),
        check("row_conditions", "from_arguments", {"where": "id > 1"}, conditions={"low_id": "id > 2"}),
    ]
    project.model("orders", sql, tests, meta={"testing": {"row_conditions": conditions, "where": "id <> 5"}})

    assert project.invoke("build", "--store-failures").failures == {"from_meta": 3, "from_arguments": 1}
    assert stored(project, "from_meta", "id, failed_condition, failed_table") == [
        (1, "positive", "analytics.orders"),
        (2, "positive", "analytics.orders"),
        (3, "isn't huge", "analytics.orders"),
    ]
    windowed = project.invoke("test", test_meta={"metadag_filter": JUNE_2})
    assert windowed.failures["from_meta"] == 2
    assert project.db.run(windowed.sql("from_meta").replace(JUNE_2, "date = '2023-06-03'")) == []


def test_freshness_is_measured_against_the_runs_today_in_the_given_zone(anywhere):
    project = anywhere
    sql = """
        select date '2024-03-09' as date, timestamp '2024-03-09 23:00:00' as "timestamp",
            timestamptz '2024-03-09 23:00:00+01:00' as instant
    """
    berlin = {"timezone": "Europe/Berlin"}
    # Now is 2024-03-10 00:30 in Berlin, and still the day before in UTC.
    cases = {
        "day_fresh": ({"max_delay": 1, **berlin}, 0),
        "day_stale": ({"max_delay": 0, **berlin}, 1),
        "day_in_utc": ({"max_delay": 0}, 0),
        "wall_fresh": ({"column": "timestamp", "unit": "minute", "max_delay": 90, **berlin}, 0),
        "wall_stale": ({"column": "timestamp", "unit": "Minute", "max_delay": "89", **berlin}, 1),
        "instant_fresh": ({"column": "instant", "unit": "second", "max_delay": 5400}, 0),
        "instant_stale": ({"column": "instant", "unit": "hour", "max_delay": 1, **berlin}, 1),
    }
    project.model("events", sql, [check("data_freshness", name, **given) for name, (given, _) in cases.items()])
    meta = {"testing": {"data_freshness": cases["wall_stale"][0]}}
    tests = [check("data_freshness", "from_meta"), check("data_freshness", "overridden", max_delay=90)]
    project.model("configured", sql, tests, meta=meta)

    outcome = project.invoke("build", test_meta={"metadag_now": "2024-03-09T23:30:00.250000+00:00"})
    expected = {name: failures for name, (_, failures) in cases.items()}
    assert outcome.failures == {**expected, "from_meta": 1, "overridden": 0}


def test_plain_dbt_measures_freshness_against_the_clock_and_an_empty_table_fails_only_that(project):
    sql = f"select timestamptz '{datetime.now(UTC) - timedelta(hours=2)}' as at, 1 as id"
    freshness = {"column": "at", "unit": "hour", "max_delay": 3}
    meta = {"unique_key": "id", "testing": {"data_freshness": freshness, "row_conditions": {"one": "id = 1"}}}
    project.model(
        "recent", sql, [check("data_freshness", "fresh"), check("data_freshness", "late", max_delay=1)], meta=meta
    )
    tests = [check(kind, f"empty_{kind}") for kind in ("data_freshness", "row_conditions", "unique_key_meta")]
    project.model("nothing", f"{sql} where false", tests, meta=meta)
    assert project.invoke("build").failures == {
        "fresh": 0,
        "late": 1,
        "empty_data_freshness": 1,
        "empty_row_conditions": 0,
        "empty_unique_key_meta": 0,
    }


def test_owners_and_pii_fields_must_exist(anywhere):
    project = anywhere
    project.model("teams", "select 'analytics' as owner, 'o''neil' as lead")
    cases = {
        "sound": {"owner": " analytics ", "pii_policy": {"has_pii": True, "pii_fields": ["Email"]}},
        "wrong": {"owner": ["analytics", "growth"], "pii_policy": {"has_pii": True, "pii_fields": ["email", "phone"]}},
        "vague": {"pii_policy": {"has_pii": True}},
        "harmless": {"owner": "o'neil", "pii_policy": {"has_pii": False}},
    }
    for name, meta in cases.items():
        field = "lead" if name == "harmless" else "owner"
        tests = [
            check("owner_exists", f"{name}_owner", to="ref('teams')", field=field),
            check("pii_fields_exist", f"{name}_pii", {"where": "email is null"} if name == "wrong" else {}),
        ]
        project.model(name, "select 'a@example.com' as email", tests, meta=meta)
    tests = [
        check("pii_fields_exist", "inlined_pii", pii_fields="email"),
        check("pii_fields_exist", "lost", pii_fields="phone"),
    ]
    project.model("inlined", "select 'a@example.com' as email", tests, materialized="ephemeral")

    outcome = project.invoke("build", "--store-failures")
    assert {name for name, status in outcome.statuses.items() if status == "fail"} == {
        "wrong_owner",
        "wrong_pii",
        "vague_owner",
        "vague_pii",
    }
    assert len(outcome.failures) == 9
    assert stored(project, "wrong_owner", "unknown_owner") == [("growth",)]
    assert stored(project, "wrong_pii", "missing_field") == [("phone",)]
    assert "phone" in outcome.error("lost")


def test_a_test_without_its_settings_is_an_error_with_the_mend(project):
    mistakes = [
        ("unique_key_meta", {}, "unique_key_meta found no key. Set meta.unique_key"),
        ("unique_key_meta", {"unique_key": [1]}, 'the argument unique_key is "[1]". Write a name or a list'),
        ("row_conditions", {}, "meta.testing.row_conditions is missing. Map names"),
        ("row_conditions", {"conditions": ["id > 0"]}, "the argument conditions is"),
        ("row_conditions", {"conditions": {"blank": " "}}, "the argument conditions.blank is empty"),
        ("data_freshness", {}, "meta.testing.data_freshness.max_delay is missing"),
        ("data_freshness", {"unit": "week", "max_delay": 1}, 'the argument unit is "week". Write one of'),
        ("owner_exists", {}, "owner_exists needs the table of owners"),
        ("pii_fields_exist", {}, "meta.pii_policy is missing"),
    ]
    tests = [check(kind, f"mistake_{number}", **given) for number, (kind, given, _) in enumerate(mistakes)]
    project.model("events", "select 1 as id", tests)
    outcome = project.invoke("build")
    for number, (_, _, message) in enumerate(mistakes):
        assert f"events: {message}" in outcome.error(f"mistake_{number}")
