"""A failure that somebody has accepted flows on, up to its number of rows. `why` names it until then."""

import json

import pytest

from metadag.cli import options
from metadag.errors import InputError
from metadag.execution import accepting, explaining
from metadag.execution.run import open_run
from metadag.periods import ALL_DAYS, Calendar
from support.days import built_windows, days, spoil
from support.lab import COPY, RAW, ref
from support.outcomes import failures, named
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow

ROLLING = (
    "select d.id, d.date, (select sum(amount) from %s as w where w.date between d.date - 2 and d.date) as amount "
    "from %s as d where {{ metadag.incremental_date_condition() }}"
)


def act(lab, model, date, action):
    span = date and options.request({"date": f"2024-01-{date:02}"}).conf.days(Calendar())
    with lab.session() as session:
        run = open_run(session, options.request({"as_of": "2024-01-11"}), session.project.nodes)
        return action(session, run, session.project.nodes[f"model.lab.{model}"], span)


def accept(lab, model, date=None, test=None):
    return act(lab, model, date, lambda _, *choice: accepting.accept(*choice, test, "sam", "The vendor knows."))


def revoke(lab, model, date=None):
    return act(lab, model, date, lambda _, *choice: accepting.revoke(*choice, None))


def why(lab, model, date=None):
    def ask(session, run, node, span):
        return explaining.why(run, node, span or ALL_DAYS, 5)["causes"]

    return act(lab, model, date, ask)


def brief(causes):
    return [(c["model"], c["first"] and c["first"][-2:], c["state"], c["test"], c["failing_rows"]) for c in causes]


def bad_rows(lab, day, count):
    lab.db.run("delete from raw.events where amount is null and date = %s", f"2024-01-{day:02}")
    sql = "insert into raw.events select %s + n, %s from generate_series(1, %s) as n"
    lab.db.run(sql, day * 100, f"2024-01-{day:02}", count)


@pytest.mark.parametrize("testing", [{}, {"days_max": 1}], ids=["whole-table", "windowed"])
def test_an_accepted_day_flows_on_until_more_rows_fail_and_is_not_built_again(lab, testing):
    lab.load()
    bad_rows(lab, 4, 3)
    lab.batched("a", columns={"amount": ["not_null"]}, meta={"testing": testing})
    lab.batched("rolling", sql=ROLLING % (ref("a"), ref("a")), reads_days_before=2)
    lab.model("mart", f"select * from {ref('a')}")
    assert failures(lab.run("2024-01-10")) == {"not_null on amount": "2024-01-04"}

    accept(lab, "a", 4)
    ended = lab.run()
    assert (ended.state, ended.built) == ("success", {"a": [days(10)], "rolling": [days(4, 6), days(10)]})
    assert lab.rows("mart") == lab.source_rows
    assert lab.status("a") == [(days(1, 3), "passed"), (days(4), "passed", "accepted"), (days(5, 10), "passed")]
    assert why(lab, "mart") == []

    bad_rows(lab, 4, 4)
    assert lab.run(date="2024-01-04").failed == ["a.test"]
    assert (days(4), "failed") in lab.status("a")
    assert len(lab.rows("mart")) == 13

    bad_rows(lab, 4, 0)
    assert lab.run().state == "success"
    assert lab.status("a") == [(days(1, 10), "passed")]
    bad_rows(lab, 4, 1)
    assert lab.run(date="2024-01-04").failed == ["a.test"]


def test_another_day_and_another_test_fail_as_ever_and_revoking_blocks_again(lab):
    lab.load()
    spoil(lab, 2)
    spoil(lab, 5)
    spoil(lab, 7, amount=9)
    lab.batched("a", columns={"amount": ["not_null", named("accepted_values", "is_one", values=[1])]})
    lab.batched("b", ref("a"))
    lab.run()
    accept(lab, "a", 2)
    assert failures(lab.run()) == {"not_null on amount": "2024-01-05", "is_one": "2024-01-07"}
    accept(lab, "a", test="Not_Null on  amount")
    assert failures(lab.run()) == {"is_one": "2024-01-07"}
    assert [id for (id,) in lab.rows("b", "id")] == [1, 2, 3, 4, 5, 6, 8, 9, 10]

    accept(lab, "a")
    revoke(lab, "a", 5)
    assert brief(why(lab, "b")[:1]) == [("a", "05", "failed", "not_null on amount", 1)]
    assert lab.run(start_date="2024-01-01", end_date="2024-01-05", select="b").failed == ["b.test"]
    assert built_windows(lab, "b")[-1] == days(1, 4)


@pytest.mark.parametrize("config", [{}, {"limit": 1}], ids=["plain", "limit"])
def test_a_failure_of_no_day_is_accepted_without_dates_and_up_to_its_count(lab, config):
    lab.load()
    bad_rows(lab, 4, 2)
    lab.model("t", f"select * from {RAW}", columns={"amount": [named("not_null", "present", config)]})
    lab.model("mart", f"select * from {ref('t')}")
    lab.run()
    assert brief(why(lab, "mart")) == [("t", None, "failed", "present", 2)]
    with pytest.raises(InputError, match="present has failed on no day, so leave the dates out"):
        accept(lab, "t", 4)
    accept(lab, "t")
    assert lab.run().state == "success"
    bad_rows(lab, 4, 3)
    assert lab.run().failed == ["t.test"]
    assert len(lab.rows("mart")) == 12


def test_why_follows_a_day_to_its_first_cause_and_names_what_waits_but_no_pii(lab):
    lab.load()
    lab.db.run("update raw.events set id = 1 where id = 9")
    pii = {"pii_policy": {"has_pii": True, "pii_fields": ["ID"]}}
    lab.batched("a", columns={"amount": ["not_null"], "id": ["unique"]}, meta=pii)
    lab.model("v", f"select * from {ref('a')}", "view")
    lab.batched("rolling", sql=ROLLING % (ref("v"), ref("v")), reads_days_before=2)
    lab.batched("last", ref("rolling"))
    lab.run("2024-01-04")
    spoil(lab, 4)
    lab.run()
    events = lab.db.value("select count(*) from analytics.metadag_ledger")

    (cause,) = why(lab, "last", 6)
    assert brief([cause]) == [("a", "04", "failed", "not_null on amount", 1)]
    assert cause["sample"] == [{"date": "2024-01-04", "amount": None}]
    assert lab.db.run(cause["query"])[0][0] == 4
    assert [tuple(hold.values()) for hold in cause["holds"]] == [
        (model, "2024-01-04", "2024-01-06") for model in ("rolling", "last")
    ]
    assert why(lab, "last", 7) == []
    assert [(c["test"], c["sample"]) for c in why(lab, "a", 9)] == [("unique on id", [])]
    assert lab.db.value("select count(*) from analytics.metadag_ledger") == events
    assert not lab.db.run("select 1 from pg_namespace where nspname like '%audit%'")


def test_a_test_that_cannot_run_holds_its_days_and_why_says_so(lab):
    lab.load()
    lab.batched("a")
    lab.batched("b", ref("a"))
    lab.write("tests/checked.sql", f"select * from {ref('a')} where no_such_column")
    assert lab.run().failed == ["a.test"]
    (cause,) = why(lab, "b", 3)
    assert (cause["state"], cause["test"], "could not run" in cause["note"]) == ("untested", "checked", True)
    with pytest.raises(InputError, match="nothing to accept"):
        accept(lab, "a")
    assert not lab.exists("b")


def test_the_commands_refuse_bad_input_and_the_one_that_why_prints_works(lab):
    lab.load()
    spoil(lab, 4)
    lab.batched("a", columns={"amount": ["not_null"], "id": ["unique"]})
    lab.batched("b", ref("a"))
    lab.run()
    for arguments, said in {
        "-s a --reason ...": "Say why the failure may flow on",
        "-s a --reason x --test unique": "nothing to accept. not_null on amount has failed for 2024-01-04",
        "-s a --reason x --test nope": "Its tests are: ",
        "-s nope --reason x": "matches no model",
        "-s a+ --reason x": "matches 2 nodes",
        "-s a --revoke": "No such failure of a is accepted",
    }.items():
        done = metadag(lab.folder, "accept", *arguments.split())
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert lab.events("a", "accepted") == []

    printed = metadag(lab.folder, "why", "-s", "b", "--date", "2024-01-04", "-t", "dev").stdout
    assert "a 2024-01-04 is failed: not_null on amount, 1 failing row(s)" in printed
    assert "metadag accept --target dev -s a --date 2024-01-04 --test 'not_null on amount' --reason" in printed
    reason = "It's {{ 1 }} [bold]%s\r\n<b>"
    choice = ["-s", "a", "--date", "2024-01-04", "--test", "not_null on amount"]
    assert metadag(lab.folder, "accept", *choice, "--reason", reason, LOGNAME="sam").returncode == 0
    as_of = ("--as-of", "2024-01-11")
    (model,) = json.loads(metadag(lab.folder, "status", "-s", "a", "--json", *as_of).stdout)["models"]
    assert "and sam accepted that on 20" in model["ranges"][1]["cause"]
    assert ": It's {{ 1 }} [bold]%s <b>" in metadag(lab.folder, "status", *as_of).stdout


def test_a_sources_test_that_passed_before_and_cannot_run_now_holds_its_readers(lab):
    lab.load()
    lab.batched("a")
    lab.db.run("create table raw.switch as select 1 as divisor")
    lab.write("tests/checked.sql", f"select * from {RAW}, raw.switch where 1 / divisor = 2")
    assert lab.run("2024-01-10").state == "success"
    lab.db.run("update raw.switch set divisor = 0")
    assert lab.run().state == "failed"
    lab.run(select="a")
    assert len(lab.rows("a")) == 9
    assert brief(why(lab, "a")) == [("raw.events", None, "untested", "checked", None)]
    lab.db.run("update raw.switch set divisor = 1")
    assert lab.run().built == {"a": [days(10)]}


def test_why_knows_the_tables_behind_a_test_of_two_nodes_and_outlasts_a_query_that_breaks(lab):
    lab.load()
    lab.db.run("create table raw.known as select id from raw.events")
    lab.model("customers", "select * from raw.known")
    known = {"relationships": {"arguments": {"to": "ref('customers')", "field": "id"}}}
    lab.model("orders", f"select * from {RAW}", columns={"id": [known]})
    lab.model("report", f"select * from {ref('customers')}")
    assert lab.run().state == "success"
    lab.db.run("delete from raw.known where id = 1")
    lab.run()
    (cause,) = why(lab, "orders")
    assert (cause["failing_rows"], [hold["model"] for hold in cause["holds"]]) == (1, ["report"])

    lab.db.run("drop table analytics.orders")
    (cause,) = (cause for cause in why(lab, "report") if cause["state"] == "failed")
    assert (cause["test"], cause["sample"], "cannot be shown" in cause["note"]) == ("relationships on id", [], True)


def test_accepted_ranges_stay_accepted_as_days_are_added(lab, monkeypatch):
    monkeypatch.setattr("metadag.execution.pinning._MOST_HALVINGS", 1)
    lab.load()
    spoil(lab, 2)
    spoil(lab, 7)
    lab.batched("a", columns={"amount": ["not_null"]})
    lab.run("2024-01-09")
    assert [one.rows for _, one in accept(lab, "a")] == [1, 1]
    assert lab.run().state == "success"
    assert lab.status("a") == [(days(1, 8), "passed", "accepted"), (days(9, 10), "passed")]


def test_why_names_a_failure_above_a_model_that_is_built_and_shows_no_rows_where_pii_may_be_renamed(lab):
    lab.load()
    lab.source(config={"meta": {"pii_policy": {"has_pii": True, "pii_fields": "id, other"}}})
    lab.model("t", f"select id as renamed, date, amount from {RAW}", columns={"amount": ["not_null"]})
    lab.batched("a", sql=COPY.format(ref("t")).replace("id,", ""))
    lab.run()
    spoil(lab, 3)
    lab.run()
    lab.write("tests/whole_row.sql", f"select e from {RAW} as e where amount is null")
    lab.run()
    causes = why(lab, "a")
    assert [(cause["test"], cause["sample"]) for cause in causes] == [("whole_row", []), ("not_null on amount", [])]
    assert all("may hold PII" in cause["note"] for cause in causes)


def test_the_conf_accepts_once_before_anything_is_built(lab):
    lab.load()
    bad_rows(lab, 4, 1)
    lab.batched("a", columns={"amount": ["not_null"]})
    lab.batched("b", ref("a"))
    lab.run("2024-01-10")
    asked = {"model": " A ", "date": "2024-01-04", "reason": "Known."}
    for wrong, said in [({"model": "aa+"}, "has no model"), ({"date": "2024-01-05"}, "nothing to accept")]:
        ended = lab.run(accept=asked | wrong)
        assert (ended.state, ended.built, said in ended.log) == ("failed", {}, True)
    assert lab.events("a", "accepted") == []

    # The run's later tasks must not accept the further row that its own batch brings in.
    bad_rows(lab, 4, 2)
    assert lab.run(accept=asked, date="2024-01-04").failed == ["a.test"]
    assert [one["rows"] for event in lab.events("a", "accepted") for one in event["added"]] == [1]
    assert lab.run(accept=asked).state == "success"
    assert lab.rows("b") == lab.source_rows
