"""The stored form of the ledger. ledger_format_1.jsonl is what `live` left, and must stay readable as it is."""

import json
import re
from pathlib import Path

import pytest

from metadag.errors import InputError
from metadag.ledger.events import KINDS
from support.days import FRAGILE, days, spoil
from support.lab import REPO, ref

SAMPLE = [json.loads(line) for line in Path(__file__).with_name("ledger_format_1.jsonl").read_text().splitlines()]
BY_OTHER_KEYS = {"shrunk", "expired", "unavailable", "checked", "fingerprinted", "renamed"}
TODAY = "2024-01-27"
STATES = {
    "a": [
        (days(1, 2), "passed", "adopted"),
        (days(3, 4), "passed"),
        (days(5), "passed", "empty"),
        (days(6, 22), "passed"),
        (days(23), "failed"),
        (days(24), "passed"),
        (days(25), "untested"),
        (days(26), "missing"),
    ],
    "b": [
        (days(1, 4), "passed"),
        (days(5), "passed", "empty"),
        (days(6, 8), "passed"),
        (days(9), "stale", "blocked"),
        (days(10, 22), "passed"),
        (days(23, 26), "missing", "blocked"),
    ],
}


def project(lab):
    lab.source(config={"meta": {"incrementality": {"loaded_at_column": "loaded_at"}}})
    lab.batched("a", sql=FRAGILE, days_max=1, columns={"amount": ["not_null"]}, meta={"testing": {"days_max": 2}})
    lab.model("stored", f"select * from {ref('a')}")
    lab.batched("b", ref("stored"))
    lab.load(last="2024-01-26")
    lab.db.run("delete from raw.events where id = 5; create schema analytics")


def live(lab):
    lab.db.run("create table analytics.a as select id, date, amount from raw.events where id <= 3")
    dag = lab.dag()
    lab.run("2024-01-23", dag)

    lab.db.run("update raw.events set amount = 2, loaded_at = '2024-01-23' where id = 9")
    spoil(lab, 23)
    lab.run("2024-01-25", dag)

    spoil(lab, 26, amount=0)
    lab.run(TODAY, dag, start_date="2024-01-25", select="a")


def store(lab, rows):
    lab.db.run(
        "create schema if not exists analytics; create table analytics.metadag_ledger (format_version integer, "
        "relation varchar, seq bigint, event varchar, run_id varchar, recorded_at timestamp, detail varchar); "
        "insert into analytics.metadag_ledger "
        "select * from json_populate_recordset(null::analytics.metadag_ledger, %s)",
        json.dumps(rows),
    )


def stored(lab):
    return [row for (row,) in lab.db.run("select to_json(l) from analytics.metadag_ledger as l order by relation, seq")]


def test_real_runs_write_every_kind_of_event_as_it_is_documented(lab, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", "2")
    project(lab)
    live(lab)
    assert {model: lab.status(model, TODAY) for model in STATES} == STATES

    rows, documented = stored(lab), set(re.findall(r"`(\w+)`", (REPO / "docs" / "ledger.md").read_text()))
    assert {row["event"] for row in rows} == {*KINDS, "checkpoint"} - {
        "changed",
        "accepted",
        "withheld",
        *BY_OTHER_KEYS,
    }
    assert {name for row in rows for name in (*row, row["event"], *json.loads(row["detail"]))} <= documented
    assert {name for kind, event in KINDS.items() for name in (kind, *event.model_fields)} <= documented


def test_the_stored_sample_gives_the_same_states_and_a_run_goes_on_from_it(lab):
    later = {"changed", "described", "accepted", "withheld", "reported", *BY_OTHER_KEYS}
    assert {row["event"] for row in SAMPLE} == {*KINDS, "summary"} - later
    project(lab)
    store(lab, SAMPLE)
    for table, last in [("a", 25), ("stored", 22), ("b", 22)]:
        lab.db.run(f"create table analytics.{table} as select id, date, amount from raw.events where id <= {last}")
    lab.db.run("update raw.events set amount = 2, loaded_at = '2024-01-23' where id = 9")
    lab.db.run("update analytics.a set amount = 2 where id = 9")
    assert {model: lab.status(model, TODAY) for model in STATES} == STATES

    assert lab.run(TODAY).built == {"a": [days(23), days(26)], "b": [days(9), days(23, 26)]}
    assert lab.rows("b") == lab.source_rows
    assert [row for row in stored(lab) if row in SAMPLE] == SAMPLE


def test_a_newer_format_is_refused_untouched(lab):
    lab.batched("a")
    lab.load()
    rows = [*SAMPLE[:3], {**SAMPLE[0], "format_version": 2, "relation": "other.model"}]
    store(lab, rows)
    ended = lab.run()
    assert ended.failed == ["a.plan"]
    assert "has format 2, and this metadag reads up to 1. It was left untouched. Upgrade metadag." in ended.log
    with pytest.raises(InputError, match="has format 2"):
        lab.plan()
    assert stored(lab) == rows
    assert not lab.exists("a")


def test_a_dbt_var_moves_the_ledger(lab):
    lab.configure(vars={"metadag_ledger": "bookkeeping.days"})
    lab.batched("a")
    lab.load()
    assert lab.run().built == {"a": [days(1, 10)]}
    assert lab.plan() == {}
    assert lab.db.value("select count(*) from bookkeeping.days where event = 'built'") == 1
    assert not lab.exists("metadag_ledger")
