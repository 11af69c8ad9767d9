"""Which tests hold which nodes, in the DAG's edges and in the ledger."""

from support.lab import RAW, ref
from support.outcomes import failures, named, ran

COPY_RAW = f"select id, date, amount from {RAW}"


def reader(lab, name, *parents, **options):
    lab.model(name, " union all ".join(f"select id from {ref(parent)}" for parent in parents), **options)


def failing(name):
    return named("accepted_values", name, values=[-1])


def existing(lab, *models):
    return [model for model in models if lab.exists(model)]


def test_a_test_of_a_model_and_its_child_runs_once_and_blocks_only_below_the_child(lab):
    lab.model("a", COPY_RAW)
    reader(lab, "b", "a")
    reader(lab, "below_a", "a")
    reader(lab, "below_b", "b")
    lab.write("tests/a_with_b.sql", f"select id from {ref('a')} inner join {ref('b')} using (id)")
    lab.load()

    ended = lab.run()

    assert ran(ended) == ["a_with_b"]
    assert ended.failed == ["b.test"]
    assert existing(lab, "below_a", "below_b") == ["below_a"]


def test_crossed_tests_both_run_and_block_the_children_of_both_parents(lab):
    for side, other in ("ab", "ba"):
        lab.model(side, COPY_RAW)
        reader(lab, f"{side}2", side)
        reader(lab, f"{side}3", f"{side}2")
        sql = f"select id from {ref(side)} inner join {ref(f'{other}2')} using (id) where amount < 0"
        lab.write(f"tests/crossed_{side}.sql", sql)
    lab.load()
    dag = lab.dag()

    clean = lab.run(dag=dag)

    assert clean.state == "success"
    assert ran(clean) == ["crossed_a", "crossed_b"]

    lab.db.run("insert into raw.events values (1, '2024-01-01', -1)")
    spoilt = lab.run(dag=dag)

    assert spoilt.state == "failed"
    assert (len(lab.rows("a3", "id")), len(lab.rows("b3", "id"))) == (10, 10)

    lab.db.run("update raw.events set amount = 1")
    assert lab.run(dag=dag).state == "success"
    assert (len(lab.rows("a3", "id")), len(lab.rows("b3", "id"))) == (11, 11)


def test_tests_on_a_source_a_seed_and_an_ephemeral_model_block_their_readers(lab):
    lab.db.run("create table raw.other as select 1 as id")
    lab.source({"name": "other", "columns": [{"name": "id", "data_tests": [failing("on_source")]}]})
    lab.write("seeds/codes.csv", "id\n1\n")
    lab.write(
        "seeds/codes.yml",
        {"seeds": [{"name": "codes", "columns": [{"name": "id", "data_tests": [failing("on_seed")]}]}]},
    )
    lab.model(
        "inlined", COPY_RAW, "ephemeral", columns={"id": [failing("on_ephemeral")]}, meta={"testing": {"days_max": 2}}
    )
    lab.model("of_source", "select id from {{ source('raw', 'other') }}")
    reader(lab, "of_seed", "codes")
    reader(lab, "of_ephemeral", "inlined")
    lab.model("apart", COPY_RAW)
    lab.write("tests/of_nothing.sql", "select 1 as id")
    lab.load()
    dag = lab.dag()
    readers = ["of_ephemeral", "of_seed", "of_source"]

    ended = lab.run(dag=dag)

    assert ran(ended) == ["of_nothing", "on_ephemeral", "on_seed", "on_source"]
    assert ended.states["of_nothing_test"] == "failed"
    assert existing(lab, "apart", *readers) == ["apart"]

    alone = lab.run(dag=dag, select=readers)

    assert alone.failed == [f"{name}_run" for name in readers]
    assert existing(lab, *readers) == []


def test_wait_for_tests_chooses_upstreams_single_tests_or_none(lab):
    lab.model("bad", COPY_RAW, columns={"id": [failing("fails"), named("unique", "passes")]})
    lab.model("good", COPY_RAW, columns={"id": ["unique"]})
    choices = {
        "all": "all",
        "none": "none",
        "good": ["good"],
        "bad": ["bad"],
        "passing_test": ["passes"],
        "failing_test": ["fails", "good"],
    }
    for name, choice in choices.items():
        reader(lab, f"on_{name}", "bad", "good", meta={"wait_for_tests": choice})
    readers = [f"on_{name}" for name in choices]
    lab.load()
    dag = lab.dag()

    ended = lab.run(dag=dag)

    assert ended.failed == ["fails_test"]
    assert existing(lab, *readers) == ["on_none", "on_good", "on_passing_test"]
    assert len(lab.rows("on_none", "id")) == 20

    alone = lab.run(dag=dag, select=readers)

    assert alone.failed == ["on_all_run", "on_bad_run", "on_failing_test_run"]
    assert existing(lab, *readers) == ["on_none", "on_good", "on_passing_test"]


def test_a_stale_source_blocks_only_its_descendants_until_it_is_fresh(lab):
    def fresh(**limit):
        return {"config": {"loaded_at_field": "loaded_at", "freshness": limit}}

    a_day = {"count": 1, "period": "day"}
    lab.db.run("create table raw.slow as select 1 as id, now() - interval '3 days' as loaded_at")
    lab.source({"name": "slow", **fresh(warn_after=a_day)}, **fresh(error_after=a_day))
    lab.model("of_stale", COPY_RAW)
    lab.model("of_slow", "select id from {{ source('raw', 'slow') }}")
    lab.load()
    dag = lab.dag()

    stale = lab.run(dag=dag)

    assert stale.failed == ["raw_events_source"]
    assert "older than error_after" in stale.log
    assert "freshness of raw.slow warns: its newest row is older than warn_after" in stale.log
    assert existing(lab, "of_stale", "of_slow") == ["of_slow"]
    assert lab.run(dag=dag, select="of_stale").failed == ["of_stale_run"]

    lab.db.run("update raw.events set loaded_at = now()")
    assert lab.run(dag=dag).state == "success"
    assert lab.rows("of_stale") == lab.source_rows


def test_a_test_that_is_removed_or_made_a_warning_stops_blocking(lab):
    def above(*tests):
        lab.model("above", COPY_RAW, columns={"id": list(tests)})

    above(failing("removed"), failing("softened"))
    reader(lab, "below", "above")
    lab.load()
    assert failures(lab.run()) == {"removed": None, "softened": None}

    above(named("accepted_values", "softened", {"severity": "warn"}, values=[-1]))

    assert lab.run().state == "success"
    assert lab.exists("below")
