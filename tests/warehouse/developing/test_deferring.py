"""`--exclude`, and building a few days in one's own schema on what production has."""

import json

import pytest

from metadag.errors import InputError
from support.days import days
from support.history import declare
from support.lab import RAW, ref
from support.targets import AS_OF, add_targets, everything_in, in_dev
from support.terminal import metadag

THREE_DAYS = ("--start-date", "2024-01-06", "--days-max", "3")


def test_exclude_leaves_nodes_out_under_airflow_too(lab):
    for name in "abc":
        lab.batched(name, columns={"id": ["unique"]})
    lab.load()

    ended = lab.run(select="a b", exclude=["b", "unique_a_id", "nope"])

    assert (ended.state, list(ended.built)) == ("success", ["a"])
    assert "'unique_a_id': it excludes no model, seed, snapshot or source. A test cannot be excluded" in ended.log
    assert "'b'" not in ended.log
    assert list(lab.plan(exclude="c")) == ["b"]
    with pytest.raises(InputError, match="leaves no model"):
        lab.plan(select="a", exclude="a")


def chain(lab):
    declare(lab, compare_days=3)
    lab.batched("up", columns={"amount": ["not_null"]})
    lab.model("staged", f"select * from {ref('up')}", "view")
    lab.model("dim", f"select distinct amount from {RAW}", columns={"amount": ["unique"]})
    related = {"relationships": {"arguments": {"to": "ref('dim')", "field": "amount"}}}
    lab.batched("fact", ref("staged"), columns={"amount": [related]})
    lab.batched("middle", ref("fact"))
    lab.batched("rolling", ref("middle"), reads_days_before=2)
    lab.load()
    add_targets(lab)


@pytest.fixture
def built(step_lab):
    chain(step_lab)
    assert step_lab.run().state == "success"
    return step_lab


def ids(lab, table):
    return [id for (id,) in lab.sql(f"select id from {table} order by 1")]


def test_three_days_are_built_on_production_which_is_only_read(built):
    lab, before = built, everything_in(built.db, "analytics")
    lab.sql("update @.events set amount = 5 where id = 10")

    done = in_dev(lab, "run", "-s", "fact", "rolling", *THREE_DAYS)

    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(everything_in(lab.db, "dev")) == ["dev.fact", "dev.metadag_ledger", "dev.middle", "dev.rolling"]
    assert (ids(lab, "dev.fact"), ids(lab, "dev.rolling")) == ([4, 5, 6, 7, 8], [6, 7, 8])
    assert everything_in(lab.db, "analytics") == before
    (fact,) = json.loads(in_dev(lab, "status", "-s", "fact", "--json").stdout)["models"]
    assert [its["state"] for its in fact["ranges"]] == ["missing", "passed", "missing"]


def test_defer_to_is_a_conf_key_too(lab):
    chain(lab)
    assert metadag(lab.folder, "run", *AS_OF).returncode == 0
    lab.target, before = "dev", everything_in(lab.db, "analytics")

    ended = lab.run(select="fact", defer_to="prod", date="2024-01-06")

    assert (ended.state, ids(lab, "dev.fact"), everything_in(lab.db, "analytics")) == ("success", [6], before)


def test_changed_selects_what_production_has_built_with_other_code(built):
    def selected():
        return json.loads(in_dev(built, "plan", "--changed", "--json", *THREE_DAYS).stdout)["selected"]

    assert selected() == []
    assert in_dev(built, "run", "--changed", *THREE_DAYS).returncode == 0
    built.model("staged", f"select * from {ref('up')} where id <> 7", "view")
    built.model("new", f"select * from {ref('dim')}")

    assert sorted(selected()) == ["fact", "new", "staged"]
    assert in_dev(built, "run", "--changed", *THREE_DAYS).returncode == 0
    assert ids(built, "dev.fact") == [6, 8]


def test_a_day_that_production_has_not_passed_is_refused_or_waits(built):
    lab = built
    lab.sql("update @.events set amount = null where id = 8")
    lab.run()

    refused = in_dev(lab, "run", "-s", "staged", "fact", *THREE_DAYS)

    assert (refused.returncode, everything_in(lab.db, "dev")) == (2, {})
    assert f"fact {days(8)} is blocked: the test not_null on amount of up failed" in refused.stderr
    waiting = metadag(lab.folder, "run", "-t", "dev", "--defer-to", "prod", "-s", "middle", "--as-of", "2024-01-12")
    assert "is waiting: days of fact that it reads are missing" in waiting.stderr
    assert ids(lab, "dev.middle") == [1, 2, 3, 4, 5, 6, 7, 9, 10]


def test_an_ordered_model_builds_its_earlier_days(built):
    built.batched("fact", ref("staged"), ordered=True)

    assert in_dev(built, "run", "-s", "fact", "--date", "2024-01-03").returncode == 0
    assert ids(built, "dev.fact") == [1, 2, 3]


SAME_SCHEMA = "{% macro generate_schema_name(name, node) %}analytics{% endmacro %}"


@pytest.mark.parametrize(
    ("flags", "prepare", "said"),
    [
        (("--defer-to", "nope", "-s", "fact"), None, "does not have a target named 'nope'"),
        (("--defer-to", "dev", "-s", "fact"), None, "the target that this run builds in"),
        (("--defer-to", "prod"), None, "--defer-to needs a selection"),
        (("--defer-to", "prod", "-s", "fcat"), None, "matches no model"),
        (
            ("--defer-to", "prod", "-s", "fact"),
            lambda lab: lab.write("macros/s.sql", SAME_SCHEMA),
            "which in the target prod is fact",
        ),
        (
            ("--defer-to", "prod", "-s", "fact"),
            lambda lab: lab.configure(vars={"metadag_ledger": "analytics.metadag_ledger"}),
            "share the ledger",
        ),
        (
            ("--defer-to", "prod", "-s", "up"),
            lambda lab: lab.batched("up", recorded_as="analytics.up"),
            "is recorded as analytics.up in the target prod too",
        ),
        (("--defer-to", "prod", "-s", "fact"), lambda lab: lab.sql("drop table @.metadag_ledger"), "finds no ledger"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(built, flags, prepare, said):
    if prepare:
        prepare(built)
    before = everything_in(built.db, "analytics", "dev")

    done = metadag(built.folder, "run", "--target", "dev", *AS_OF, *flags)

    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert everything_in(built.db, "analytics", "dev") == before
