"""A routine run does not replace an old day with far fewer rows."""

import pytest

from support import history
from support.days import days
from support.duck import Duck
from support.history import NOW, WATCHED, accept, chain, counts, declare, flagged, late_row, load, purge, revoke, why
from support.lab import COPY, RAW, ref
from support.publishing import beside

OLD = "2024-01-05"
FULL = {f"2024-01-{day:02}": 24 for day in range(1, 31)}


def build_and_purge(lab):
    """Thirty built days, of which the source has since dropped ten."""
    declare(lab, **WATCHED)
    chain(lab)
    load(lab)
    assert lab.run(NOW).state == "success"
    purge(lab, "2024-01-11")


@pytest.fixture
def purged(step_lab):
    build_and_purge(step_lab)
    return step_lab


def test_a_late_row_for_a_purged_day_leaves_its_rows_and_fails_only_the_alert(lab):
    build_and_purge(lab)
    late_row(lab, OLD)
    late_row(lab, "2024-01-12")
    load(lab, NOW, NOW)

    ended = lab.run("2024-02-01")

    assert (ended.state, ended.failed) == ("failed", ["metadag_alerts"])
    assert counts(lab) == counts(lab, "daily") == FULL | {"2024-01-12": 25, NOW: 24}
    assert "fact 2024-01-05..2024-01-05 has shrunk: a rebuild gave 1 row(s) where there were 24" in ended.log
    assert all(way in ended.log for way in ("keep_days", "accept the day", "run with its date"))
    assert (flagged(lab, "fact", "shrunk"), beside(lab)) == ([(days(5), "failed")], [])
    assert lab.status("daily", NOW) == [(days(1, 31), "passed")]


def test_an_adopted_day_is_guarded_even_if_it_is_the_newest(step_lab):
    lab = step_lab
    declare(lab, **WATCHED)
    chain(lab, end_date="2024-01-10", daily={"end_date": "2024-01-10"})
    load(lab, last="2024-01-10")
    lab.sql("create schema @; create table @.fact as select id, date, amount from @.events")
    purge(lab, "2024-01-11")
    assert lab.run(NOW).failed == ["metadag_alerts"]
    late_row(lab, OLD)

    assert lab.run(NOW).failed == ["metadag_alerts"]
    assert list(counts(lab).values()) == list(counts(lab, "daily").values()) == [24] * 10
    assert flagged(lab, "fact", "shrunk") == [(days(5), "failed"), (days(10), "failed")]


def test_a_new_test_that_fails_on_a_purged_day_does_not_empty_it(purged):
    lab = purged
    lab.sql(f"update @.fact set amount = null where date = '{OLD}'")
    chain(lab, columns={"amount": ["not_null"]})
    assert lab.run(NOW).failed == ["fact.test"]

    assert lab.run(NOW).failed == ["fact.test", "metadag_alerts"]
    assert lab.sql(f"select count(*) from @.fact where date = '{OLD}'") == [(24,)]

    assert len(accept(lab, "fact", OLD)) == 2
    ended = lab.run(NOW)
    assert (ended.state, ended.built) == ("success", {})


def test_accepting_keeps_the_old_rows_until_the_source_has_the_day_again(purged):
    lab = purged
    late_row(lab, OLD)
    lab.run(NOW)
    (cause,) = why(lab, "fact")["causes"]
    assert (cause["first"], cause["state"], cause["flags"], cause["holds"]) == (OLD, "failed", ["shrunk"], [])

    ended = lab.run(NOW, accept={"model": "fact", "date": OLD, "reason": "Purged."})

    assert (ended.state, ended.built) == ("success", {})
    assert lab.status("fact", NOW)[1] == (days(5), "passed", "accepted", "shrunk")
    late_row(lab, OLD, "2024-02-06")
    assert (lab.run(NOW).state, counts(lab)) == ("success", FULL)

    revoke(lab, "fact")
    assert lab.run(NOW).failed == ["metadag_alerts"]
    load(lab, OLD, OLD, loaded_at="2024-02-07")
    assert (lab.run(NOW).state, counts(lab, "daily")[OLD], flagged(lab, "fact", "shrunk")) == ("success", 26, [])


def test_declaring_keep_days_settles_it(purged):
    late_row(purged, OLD)
    purged.run(NOW)
    declare(purged, **WATCHED, keep_days=20)

    assert (purged.run(NOW).state, counts(purged)) == ("success", FULL)
    assert flagged(purged, "fact", "closed") == [(days(1, 10), "passed")]


@pytest.mark.parametrize("select", ["fact", "fact+"])
def test_a_run_with_dates_takes_the_new_rows_and_the_days_below_follow_unasked(step_lab, select):
    lab = step_lab
    lab.source({"name": "kinds"})
    lab.sql("create table raw.kinds as select 1 as kind")
    lab.batched("fact")
    lab.batched("joined", f"{ref('fact')} cross join {{{{ source('raw', 'kinds') }}}}")
    load(lab)
    lab.run(NOW)
    lab.sql(f"delete from @.events where date = '{OLD}' and id % 100 > 2")

    taken = lab.run(NOW, date=OLD, select=select)

    assert (taken.state, lab.run(NOW).state) == ("success", "success")
    assert counts(lab, "joined") == FULL | {OLD: 2}
    assert "Fewer rows than before: 2024-01-05" in taken.log


def test_a_rebuilt_parent_does_not_lift_the_guard_of_a_child_that_also_reads_a_purged_source(step_lab):
    lab = step_lab
    lab.source({"name": "archive"})
    load(lab)
    lab.sql("create table raw.archive as select * from @.events")
    lab.batched("parent", "{{ source('raw', 'archive') }}")
    lab.batched("child", sql=COPY.format(RAW) + f" and id in (select id from {ref('parent')})", reads_days_before=1)
    lab.run(NOW)
    purge(lab, "2024-01-11")
    lab.sql("update raw.archive set amount = 2")

    assert lab.run(NOW, date=OLD, select="parent").state == "success"
    assert (lab.run(NOW).failed, counts(lab, "child")) == (["metadag_alerts"], FULL)


@pytest.mark.parametrize(
    ("keys", "date", "left", "is_kept"),
    [
        ({}, "2024-01-23", 11, True),
        ({}, "2024-01-23", 12, False),
        ({}, "2024-01-24", 1, False),
        ({"lookback": 10}, "2024-01-20", 1, False),
        ({"lookback": 10}, "2024-01-19", 1, True),
        ({"max_shrink": 1}, OLD, 1, False),
        ({"max_shrink": "10%"}, OLD, 21, True),
    ],
)
def test_which_days_are_guarded_and_against_what(step_lab, keys, date, left, is_kept):
    lab = step_lab
    declare(lab, **WATCHED)
    lab.batched("fact", **keys)
    load(lab)
    lab.run(NOW)
    lab.sql(f"delete from @.events where date = '{date}' and id % 100 >= {left}")
    late_row(lab, date)

    assert (lab.run(NOW).state, counts(lab)[date]) == (("failed", 24) if is_kept else ("success", left))


def test_on_the_oldest_day_that_the_source_keeps_no_row_may_be_lost(purged):
    declare(purged, **WATCHED, keep_days=20)
    purged.sql("delete from @.events where date = '2024-01-11' and id % 100 < 4")
    late_row(purged, "2024-01-11")

    assert (purged.run(NOW).failed, counts(purged)) == (["metadag_alerts"], FULL)
    assert purged.run("2024-02-01").state == "success"


@pytest.mark.parametrize("has_passed", [True, False])
def test_a_day_that_was_loaded_three_times_heals_unasked(step_lab, has_passed):
    lab = step_lab
    declare(lab, **WATCHED)
    lab.batched("fact", columns={"id": ["unique"]})
    load(lab)
    if has_passed:
        lab.run(NOW)
    for _ in range(2):
        load(lab, OLD, OLD, loaded_at="2024-02-01")
    assert lab.run(NOW).failed == lab.run(NOW).failed == ["fact.test"]
    lab.sql("delete from @.events where loaded_at = '2024-02-01'")

    assert (lab.run(NOW).state, counts(lab)) == ("success", FULL)


def test_an_ordered_model_goes_on_from_the_rows_that_were_kept(step_lab):
    lab = step_lab
    declare(lab, **WATCHED)
    rows = "(select count(*) from {{ this }} where date < {{ metadag.window_start() }})"
    earlier = "{% if is_incremental() %}" + rows + "{% else %}0{% endif %}"
    total = f"({earlier} + count(*) over (order by date))::int"
    lab.batched("fact", sql=COPY.format(RAW).replace("amount", f"{total} as amount"), ordered=True)
    load(lab)
    lab.run(NOW)
    lab.sql(f"delete from @.events where date = '{OLD}'")
    late_row(lab, "2024-01-03")

    assert lab.run(NOW).failed == ["metadag_alerts"]
    assert lab.sql("select count(*), max(amount) from @.fact") == [(721, 721)]
    assert [state for _, state, *_ in lab.status("fact", NOW)] == ["passed", "failed", "passed"]


def test_batches_that_run_at_once_are_guarded_too(purged):
    chain(purged, max_active_batches=4, days_max=1)
    for day in (3, 5, 7, 15, 17):
        late_row(purged, f"2024-01-{day:02}")

    assert purged.run(NOW).failed == ["metadag_alerts"]
    assert counts(purged) == FULL | {"2024-01-15": 25, "2024-01-17": 25}


@pytest.mark.parametrize("strategy", ["replace_window", "delete+insert"])
def test_the_old_rows_survive_on_postgres(step_lab, strategy):
    history.the_old_rows_survive(step_lab, strategy)


@pytest.mark.parametrize("strategy", history.GUARDED)
def test_the_old_rows_survive_on_duckdb(tmp_path, strategy):
    history.the_old_rows_survive(Duck(tmp_path / "duck"), strategy)


def test_an_aggregate_outlives_a_parent_that_was_dropped(purged):
    purged.sql("drop table @.fact")

    assert (purged.run(NOW).failed, counts(purged, "daily")) == (["metadag_alerts"], FULL)
    declare(purged, **WATCHED, keep_days=20)
    assert (purged.run(NOW).state, counts(purged, "daily")) == ("success", FULL)


def test_a_model_stays_guarded_when_a_batched_one_is_put_before_it(purged):
    lab = purged
    lab.batched("staged")
    lab.batched("fact", ref("staged"))
    lab.run(NOW)
    late_row(lab, OLD)

    assert lab.run(NOW).failed == lab.run(NOW).failed == ["metadag_alerts"]
    assert counts(lab) == FULL


def test_following_a_parent_that_has_shrunk_does_not_empty_a_day(step_lab):
    lab = step_lab
    lab.source({"name": "archive"})
    load(lab)
    lab.sql("create table raw.archive as select * from @.events")
    lab.batched("parent", "{{ source('raw', 'archive') }}")
    lab.batched("child", sql=COPY.format(RAW) + f" and date in (select date from {ref('parent')})")
    lab.run(NOW)
    purge(lab, "2024-01-11")
    lab.sql("delete from raw.archive where id % 100 > 6")
    lab.run(NOW, date=OLD, select="parent")

    assert (lab.run(NOW).failed, counts(lab, "child")) == (["metadag_alerts"], FULL)
