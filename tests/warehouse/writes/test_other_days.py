"""A batch that changes rows outside its window: those days count as written, or the batch is refused."""

from datetime import date

import pytest

from support.days import built_windows, days, spoil
from support.lab import COPY, RAW, ref
from support.outcomes import failures, named

pytestmark = pytest.mark.without_airflow

MERGE = {"incremental_strategy": "merge", "unique_key": "id"}
MICROBATCH = {"incremental_strategy": "microbatch", "event_time": "date", "begin": "2024-01-01", "batch_size": "day"}
SUMS = "select date, sum(amount) as amount from %s where {{ metadag.incremental_date_condition() }} group by 1"
FIVE_DAYS_MORE = (
    f"select id, date, amount from {RAW} "
    "where date >= {{ metadag.window_start() }} - 5 and date < {{ metadag.window_end() }}"
)
PRESENT = {"columns": {"amount": [named("not_null", "present")]}, "meta": {"testing": {"days_max": 1}}}


def versions(lab, last=6):
    """One id, with a new version on each day."""
    lab.load(last=f"2024-01-{last:02}")
    lab.db.run("update raw.events set amount = id, id = 1")


@pytest.mark.parametrize("strategy", ["merge", "delete+insert", "microbatch"])
def test_a_key_ends_with_its_last_version_in_whatever_order_its_days_are_built(lab, strategy):
    versions(lab)
    if strategy == "microbatch":
        lab.source(config={"event_time": "date"})
        lab.model("a", f"select id, date, amount from {RAW}", "incremental", **MICROBATCH, unique_key="id", lookback=0)
    else:
        lab.batched("a", days_max=1, config={**MERGE, "incremental_strategy": strategy})
    dag, newest = lab.dag(), [(1, date(2024, 1, 6), 6)]
    assert lab.run("2024-01-07", dag, date="2024-01-06").state == "success"
    assert lab.run("2024-01-07", dag).state == "success"
    assert lab.rows("a") == newest

    before = len(built_windows(lab, "a"))
    assert lab.run("2024-01-07", dag, date="2024-01-02").state == "success"
    assert lab.rows("a") == newest
    assert built_windows(lab, "a")[before:] == [days(2), days(6)]
    assert lab.plan("2024-01-07") == {}


def test_keys_that_stay_in_their_day_cost_no_further_build(lab):
    lab.load(last="2024-01-04")
    lab.batched("a", days_max=2, config=MERGE)
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    spoil(lab, 1, amount=7)
    lab.run("2024-01-05", dag, date="2024-01-01")
    assert sorted(built_windows(lab, "a")) == [days(1), days(1, 2), days(3, 4)]
    assert lab.rows("a") == lab.source_rows


def set_autocommit(lab, value):
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": lab.db.output() | {"autocommit": value}}}})


def test_keyed_batches_do_not_run_at_once_under_autocommit(lab):
    set_autocommit(lab, True)
    lab.load(last="2024-01-02")
    lab.batched("a", days_max=1, max_active_batches=2, config=MERGE)
    assert "cannot run at once without transactions" in lab.run("2024-01-03").log
    assert lab.rows("a") == lab.source_rows[:1]


@pytest.mark.parametrize("autocommit", [False, True])
def test_the_day_that_a_key_leaves_is_written_and_its_readers_follow(lab, autocommit):
    set_autocommit(lab, autocommit)
    lab.load(last="2024-01-03")
    lab.batched("a", config=MERGE)
    lab.batched("sums", sql=SUMS % ref("a"))
    dag = lab.dag()
    lab.run("2024-01-04", dag)

    lab.db.run("update raw.events set date = '2024-01-04' where id = 3")
    assert lab.run("2024-01-05", dag).built == {"a": [days(4)], "sums": [days(3, 4)]}
    assert [day.day for day, _ in lab.rows("sums", "date, amount")] == [1, 2, 4]

    lab.db.run("update raw.events set date = '2024-01-01' where id = 3")
    moved_back = lab.run("2024-01-05", dag, date="2024-01-01")
    assert lab.rows("sums", "date, amount") == [(date(2024, 1, 1), 2), (date(2024, 1, 2), 1)]
    assert "cut back" not in moved_back.log + lab.run("2024-01-05", dag).log


def test_the_day_that_a_key_left_is_not_forgotten_when_the_task_fails_after_the_commit(lab):
    lab.load(last="2024-01-03")
    lab.db.run("create table raw.switch as select 1 as divisor")
    failing = {"sql": "select 1 / divisor from raw.switch", "transaction": False}
    lab.batched("a", config={**MERGE, "post_hook": [failing]})
    lab.batched("sums", sql=SUMS % ref("a"))
    dag = lab.dag()
    lab.run("2024-01-04", dag)

    lab.db.run("update raw.events set date = '2024-01-04' where id = 1; update raw.switch set divisor = 0")
    assert lab.run("2024-01-05", dag).failed == ["a.run"]
    lab.db.run("update raw.switch set divisor = 1")
    assert lab.run("2024-01-05", dag).state == "success"
    assert [day.day for day, _ in lab.rows("sums", "date, amount")] == [2, 3, 4]


def test_days_that_a_model_reads_beyond_its_window_are_tested_if_they_change(lab):
    lab.load(last="2024-01-12")
    lab.batched("a", sql=FIVE_DAYS_MORE, config=MERGE, **PRESENT)
    lab.batched("b", ref("a"))
    lab.model("mart", f"select * from {ref('a')}")
    dag = lab.dag()
    lab.run("2024-01-10", dag)
    assert lab.run("2024-01-11", dag).built == {"a": [days(10)], "b": [days(10)]}

    spoil(lab, 7)
    assert failures(lab.run("2024-01-12", dag)) == {"present": "2024-01-07"}
    assert lab.db.value("select count(*) from analytics.mart where amount is null") == 0

    spoil(lab, 7, amount=3)
    assert lab.run("2024-01-13", dag).state == "success"
    assert lab.rows("b") == lab.rows("mart") == lab.source_rows


@pytest.mark.parametrize("spared", [False, True])
def test_a_row_that_keeps_its_first_day_still_ends_with_its_last_version(lab, spared):
    versions(lab, 4)
    first_day = "date '2024-01-01' as date"
    sql = COPY.format(RAW) if spared else COPY.format(RAW).replace("date,", f"{first_day},")
    lab.batched("a", sql=sql, days_max=1, config=MERGE | ({"merge_exclude_columns": ["date"]} if spared else {}))
    dag = lab.dag()
    lab.run("2024-01-05", dag)
    assert lab.run("2024-01-05", dag, date="2024-01-01").state == "success"
    assert lab.rows("a") == [(1, date(2024, 1, 1), 4)]


@pytest.mark.parametrize(
    ("extra", "config", "named_in_error"),
    [
        ("select 0, null, 1", {}, "1 row(s) where date is null"),
        ("select 0, null, 1", MERGE, "1 row(s) where date is null"),
        ("select 0, date '2023-05-05', 1", {}, "rows outside its window, with date in 2023-05-05"),
        ("select null, date '2024-01-01', 1", {**MERGE, "unique_key": ["date", "id"]}, "where id, of its unique_key"),
    ],
)
def test_the_batch_that_creates_the_table_is_refused_like_any_other(lab, extra, config, named_in_error):
    lab.load(last="2024-01-02")
    lab.batched("a", sql=f"{COPY.format(RAW)} union all {extra}", config=config)
    ended = lab.run("2024-01-03")
    assert ended.failed == ["a.run"]
    assert "a (models/a.yml): nothing was written" in ended.log
    assert named_in_error in ended.log
    assert not lab.exists("a")


def test_a_null_in_a_key_is_refused_and_a_refused_full_refresh_keeps_the_old_table(lab):
    lab.load(last="2024-01-02")
    lab.batched("a", config={**MERGE, "unique_key": ["date", "amount"]})
    dag = lab.dag()
    lab.run("2024-01-03", dag)
    built = lab.rows("a")
    spoil(lab, 2)
    for conf in ({"date": "2024-01-02"}, {"full_refresh": True}):
        assert "where amount, of its unique_key, is null" in lab.run("2024-01-03", dag, **conf).log
        assert lab.rows("a") == built


def test_a_first_batch_that_loads_every_day_has_them_all_tested(lab):
    lab.load(last="2024-01-05")
    lab.db.run("insert into raw.events values (0, '2023-06-01', 1)")
    where = "{% if is_incremental() %} where {{ metadag.incremental_date_condition() }} {% endif %}"
    lab.batched("a", sql=f"select id, date, amount from {RAW} {where}")
    lab.batched("b", ref("a"), start_date="2023-06-01", days_max=1000)
    dag = lab.dag()
    lab.run("2024-01-06", dag)
    lab.db.run("update raw.events set amount = 2")
    assert lab.run("2024-01-06", dag, full_refresh=True, select="a").state == "success"
    lab.run("2024-01-06", dag)
    assert lab.rows("b") == lab.source_rows


@pytest.mark.parametrize("statement", ["delete from {{ this }}", "update {{ this }} set amount = amount + 1"])
def test_what_a_hook_does_to_other_days_counts_as_written(lab, statement):
    lab.load(last="2024-01-04")
    hook = statement + " where date = {{ metadag.window_start() }} - 2"
    lab.batched("a", config={"post_hook": [hook]})
    lab.batched("b", ref("a"))
    dag = lab.dag()
    lab.run("2024-01-04", dag)
    assert lab.run("2024-01-05", dag).built == {"a": [days(4)], "b": [days(2), days(4)]}
    assert lab.rows("b") == lab.rows("a") != lab.source_rows


def test_a_run_with_dates_does_not_finish_a_full_refresh_that_failed(lab):
    lab.load(last="2024-01-05")
    sql = COPY.format(RAW).replace("amount", "amount * amount / amount as amount")
    lab.batched("a", sql=sql)
    dag = lab.dag()
    lab.run("2024-01-06", dag)
    spoil(lab, 1, amount=0)
    assert lab.run("2024-01-06", dag, full_refresh=True).failed == ["a.run"]
    spoil(lab, 1, amount=1)

    assert lab.run("2024-01-06", dag, date="2024-01-03").state == "success"
    assert lab.rows("a") == lab.source_rows

    lab.batched("a", sql=sql.replace(" from", ", 1 as added from"))
    assert lab.run("2024-01-06").built == {"a": [days(1, 5)]}
    assert lab.rows("a", "id, added") == [(id, 1) for id in range(1, 6)]


def test_a_refused_batch_stops_no_other_of_a_parallel_model(lab):
    lab.load(last="2024-01-03")
    spoil(lab, 1)
    lab.batched(
        "a",
        days_max=1,
        max_active_batches=3,
        config={**MERGE, "unique_key": "amount"},
        sql=COPY.format(RAW).replace("amount", "id * amount as amount"),
    )
    ended = lab.run("2024-01-04")
    assert (ended.batches("a", "failed"), ended.batches("a")) == ([days(1)], [days(2), days(3)])


def test_a_row_that_a_keyed_model_no_longer_gives_is_named(lab):
    lab.load(last="2024-01-03")
    lab.batched("sums", sql=SUMS % RAW, config={"incremental_strategy": "delete+insert", "unique_key": "date"})
    assert "no longer gives" not in lab.run("2024-01-04").log
    lab.db.run("update raw.events set date = '2024-01-03' where id = 2")
    log = lab.run("2024-01-04", start_date="2024-01-01").log
    assert f"sums keeps 1 row(s) of {days(2)} that its SQL no longer gives" in log


def test_on_duckdb_too_keys_and_hooks_change_other_days(lab):
    output = {"type": "duckdb", "path": str(lab.folder / "lab.duckdb"), "schema": "analytics"}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})
    lab.model("versions", "select 1 as id, date '2024-01-01' + n::int as date, n as amount from range(4) as t(n)")
    closing = "update {{ this }} set amount = 0 where date < {{ metadag.window_start() }}"
    lab.batched("keyed", ref("versions"), days_max=1, config=MERGE)
    lab.batched("hooked", ref("versions"), config={"post_hook": [closing]})
    lab.batched("copy", ref("hooked"))
    assert [lab.run(day).state for day in ("2024-01-04", "2024-01-05")] == ["success"] * 2
    lab.run("2024-01-05", date="2024-01-01", select="keyed")
    with lab.session() as session:
        amounts = [session.query(f"select amount from analytics.{name} order by date") for name in ("keyed", "copy")]
    assert amounts == [[[3]], [[0], [0], [0], [3]]]


def test_a_repeated_batch_does_not_double_a_row_with_a_null_in_its_key(lab):
    lab.load(last="2024-01-02")
    lab.batched("a", config={"incremental_strategy": "merge", "unique_key": ["date", "amount"]})
    dag = lab.dag()
    lab.run("2024-01-03", dag)
    lab.db.run("insert into raw.events values (3, '2024-01-02', null)")

    ends = [lab.run("2024-01-03", dag, date="2024-01-02") for _ in range(2)]
    assert lab.rows("a", "id") == [(1,), (2,)]
    assert [ended.failed for ended in ends] == [["a.run"]] * 2
    assert "where amount, of its unique_key, is null" in ends[-1].log


def test_a_key_that_leaves_the_newest_day_empty_is_not_taken_for_a_cut_from_outside(lab):
    lab.load(last="2024-01-03")
    lab.batched("a", config={"incremental_strategy": "merge", "unique_key": "id"})
    dag = lab.dag()
    lab.run("2024-01-04", dag)
    lab.db.run("update raw.events set date = '2024-01-01' where id = 3")
    lab.run("2024-01-04", dag, date="2024-01-01")

    ended = lab.run("2024-01-04", dag)
    assert "cut back" not in ended.log
    assert (ended.state, lab.rows("a")) == ("success", lab.source_rows)
