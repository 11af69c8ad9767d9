"""Changed code, and tables that are built only when something has changed."""

import json

import pytest

from support.days import days
from support.history import status
from support.lab import COPY, RAW, ref
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow

STAGED = f"select id, date, amount * {{{{ factor() }}}} as amount from {RAW}"
ON_CHANGE = {"rebuild": "on_change"}


def factor(lab, text):
    lab.write("macros/factor.sql", f"{{% macro factor() %}}{text}{{% endmacro %}}")


def cause(lab, model=0):
    ranges = status(lab, "2024-01-11")["models"][model]["ranges"]
    assert len(ranges) == 1, ranges
    only = ranges[0]
    assert ("code_changed" in only["flags"]) == bool(only["cause"])
    return only["cause"] and only["cause"].removeprefix("changed since it was built: ")


@pytest.mark.parametrize("kind", ["view", "ephemeral", "table"])
def test_an_edit_above_flags_the_nearest_batched_model_and_changed_builds_it(lab, kind):
    factor(lab, "1")
    lab.model("staged", STAGED, kind)
    lab.batched("a", ref("staged"))
    lab.batched("b", ref("a"))
    lab.load()
    lab.run()
    lab.model(
        "staged", f"-- Why.\r\n{{# So. #}}\n{STAGED.replace(', ', ' ,  /* next */ ', 2)}\n", kind, meta={"owner": "x"}
    )
    assert cause(lab) is None

    lab.model("staged", STAGED.replace("amount *", "(1 + id / 10) *"), kind)

    assert (cause(lab), cause(lab, 1)) == ("models/staged.sql", None)
    assert lab.plan(changed=True, date="2024-01-10") == {"a": [(days(10), "changed")], "b": [(days(10), "stale")]}
    if kind != "ephemeral":
        # The warehouse still has the old one.
        assert (lab.run(changed=True, select="a").built, cause(lab)) == ({"a": [days(1, 10)]}, "models/staged.sql")
    assert lab.run().built == {}
    assert lab.run(changed=True).built == {"a": [days(1, 10)], "b": [days(10)]}
    assert (cause(lab), lab.run(changed=True).built) == (None, {})


def test_macros_seeds_vars_and_config_count_and_keys_that_only_steer_do_not(lab):
    def model(start="2024-01-01", **config):
        meta = f"meta={{'incrementality': {{'start_date': '{start}', 'days_max': 5}}}}"
        sql = COPY.format(f"{RAW}, {ref('rates')}").replace("amount", "{{ factor() }} * rate as amount")
        lab.model(
            "a", f"{{{{ config({meta}) }}}}\n{sql}", "incremental", incremental_strategy="replace_window", **config
        )

    factor(lab, "{{ var('f', 1) }}")
    lab.write("seeds/rates.csv", "rate\n1\n")
    model()
    lab.load()
    edits = [
        (None, lambda: model("2024-01-02", tags=["x"])),
        (None, lambda: lab.configure(vars={"other": 1})),
        ("the var f", lambda: lab.configure(vars={"f": 2})),
        ("macros/factor.sql", lambda: factor(lab, "{{ var('f', 1) }} + 1")),
        ("seeds/rates.csv", lambda: lab.write("seeds/rates.csv", "rate\n2\n")),
        ("the config or refs of a", lambda: model("2024-01-02", sql_header="set local work_mem = '8MB';")),
    ]
    for expected, edit in edits:
        assert lab.run(changed=True).state == "success"
        edit()
        assert cause(lab) == expected


def test_days_that_were_built_with_other_vars_or_by_another_target_are_flagged(lab):
    amount = "{{ var('f', 1) }} + {{ env_var('LAB_EXTRA', '0') }} + {{ (target.name == 'dev') | int }} as amount"
    lab.batched("a", sql=COPY.format(RAW).replace("amount", amount))
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": dict.fromkeys(("dev", "other"), lab.db.output())}})
    lab.load()
    lab.run()

    for name, flags, env in [
        ("the var f", ("--vars", "f: 2"), {}),
        ("target.name", ("--target", "other"), {}),
        ("the environment variable LAB_EXTRA", (), {"LAB_EXTRA": "3"}),
    ]:
        assert metadag(lab.folder, "run", "--changed", "--as-of", "2024-01-11", *flags, **env).returncode == 0
        assert cause(lab) == name


def test_a_new_latest_version_of_an_upstream_is_a_change(lab):
    def versions(latest):
        described = {"name": "up", "latest_version": latest, "versions": [{"v": 1}, {"v": 2}]}
        lab.write("models/up.yml", {"models": [described]})

    for version in (1, 2):
        lab.write(f"models/up_v{version}.sql", f"select * from {RAW}")
    versions(1)
    lab.batched("a", ref("up"))
    lab.load()
    lab.run()
    versions(2)

    assert "the config or refs of a" in cause(lab)


def worked(ended):
    """The nodes that dbt has built, and how many tests it has run."""
    lines = ended.log.splitlines()
    return sorted(line.split()[1].rstrip(".") for line in lines if line.startswith("Built ")), sum(
        line.startswith("Testing ") for line in lines
    )


@pytest.fixture
def quiet(lab):
    """A project in which a second run has nothing to do."""
    tested = {"columns": {"amount": ["not_null"]}, "meta": ON_CHANGE}
    lab.source(
        config={"meta": {"incrementality": {"compare_days": 20}}}, columns=[{"name": "id", "data_tests": ["unique"]}]
    )
    lab.write("seeds/rates.csv", "rate\n1\n")
    lab.model(
        "staged", f"with e as (select * from {RAW}) select *, extract(day from date) as d from e", "view", **tested
    )
    lab.batched("a", ref("staged"), **tested)
    lab.model("mart", f"select id, amount * rate as amount from {ref('a')} cross join {ref('rates')}", **tested)
    lab.model("top", f"select count(*) as amount from {ref('mart')}", **tested)
    lab.model("direct", f"select count(*) as amount from {RAW}", meta=ON_CHANGE)
    lab.load()
    assert lab.run().state == "success"
    assert worked(lab.run()) == (["rates"], 0)
    return lab


def test_an_unchanged_node_is_neither_built_nor_tested_until_an_input_changes(quiet):
    lab = quiet
    lab.write("seeds/rates.csv", "rate\n2\n")
    assert worked(lab.run()) == (["mart", "rates", "top"], 2)
    assert lab.rows("mart", "amount") == [(2,)] * 10

    lab.sql("delete from @.events where id = 9")
    assert worked(lab.run())[0] == ["a", "direct", "mart", "rates", "staged", "top"]
    assert lab.rows("top", "amount") == [(9,)]

    lab.sql("insert into @.events (id, amount) values (99, 1)")
    assert (lab.run().state, lab.rows("direct", "amount")) == ("success", [(10,)])
    report = json.loads(metadag(lab.folder, "run", "--as-of", "2024-01-11", "--json").stdout)
    assert {task["state"] for task in report["tasks"]} <= {"success", "skipped"}


def test_it_is_built_when_it_is_dropped_edited_asked_for_or_has_failed(quiet):
    lab = quiet
    lab.sql("drop table @.top")
    assert worked(lab.run()) == (["rates", "top"], 1)
    assert "top" in worked(lab.run(date="2024-01-05"))[0]

    lab.model("top", f"select null::int as amount from {ref('mart')}", columns={"amount": ["not_null"]}, meta=ON_CHANGE)
    for _ in range(2):
        ended = lab.run()
        assert (ended.failed, "top" in worked(ended)[0]) == (["top.test"], True)


def test_an_expired_day_is_a_change_for_a_table(quiet):
    quiet.batched("a", ref("staged"), keep_days=5, meta=ON_CHANGE)
    quiet.run()

    assert len(quiet.rows("mart", "id")) == 5


@pytest.mark.parametrize(
    "sql",
    [
        f"select current_date as d from {ref('a')}",
        f"select '{{{{ run_started_at }}}}' as d from {ref('a')}",
        f"select {{{{ dbt.current_timestamp() }}}} as d from {ref('a')}",
        f"select {{{{ factor() }}}} as d from {ref('a')}",
        f"select a.id from {ref('a')} as a join raw.other using (id)",
        f"select a.id from {ref('a')} as a, raw.other",
        f"select id from {ref('clocked')}",
        "select id from {{ source('raw', 'other') }}",
    ],
)
def test_what_cannot_be_known_is_built(lab, sql):
    lab.source({"name": "other"})
    lab.sql("create table raw.other as select 1 as id")
    factor(lab, "random()")
    lab.batched("a")
    lab.model("clocked", f"select id from {ref('a')} where date < now()", "view")
    lab.model("t", sql, meta=ON_CHANGE)
    lab.load()
    lab.run()

    assert "t" in worked(lab.run())[0]


def test_a_test_that_reads_the_clock_always_runs(quiet):
    quiet.write("tests/recent.sql", f"select * from {ref('a')} where date > current_date")
    quiet.run()

    assert worked(quiet.run()) == (["rates"], 1)


def test_a_change_of_config_is_deployed(quiet):
    quiet.model("direct", f"select count(*) as amount from {RAW}", "view", meta=ON_CHANGE)

    assert "direct" in worked(quiet.run())[0]


def test_a_table_over_a_model_that_plain_dbt_builds_is_never_unchanged(lab):
    lab.batched("a")
    lab.model("t", f"select * from {ref('a')}", meta=ON_CHANGE)
    lab.load(last="2024-01-11")
    lab.sql("create schema @; create table @.a as select id, date, amount from @.events")
    lab.run(select="t")
    lab.sql("update @.a set amount = 2")
    lab.run(select="t")

    assert lab.rows("t") == lab.rows("a")


@pytest.mark.parametrize(
    ("call", "name"),
    [("{% if execute %}{{ late('int') }}{% endif %}", "late"), ("{{ dbt.hash('int') }}", "postgres__hash")],
)
def test_a_macro_that_dbts_parse_does_not_note_counts_too(lab, call, name):
    lab.batched("a", sql=COPY.format(RAW).replace("amount", f"{call} as amount"))
    lab.load()
    for value in (1, 2):
        lab.write("macros/m.sql", f"{{% macro {name}(x) %}}{value}{{% endmacro %}}")
        assert (lab.run(changed=True).state, lab.rows("a", "amount")[0]) == ("success", (value,))


def test_an_emptied_table_without_readers_is_built(quiet):
    quiet.sql("delete from @.direct")

    assert "direct" in worked(quiet.run())[0]
