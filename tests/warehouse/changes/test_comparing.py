"""Sources that are watched by their contents, `verify`, and a rule for each input."""

import json

import pytest

from metadag.errors import InputError
from support.days import days
from support.duck import Duck
from support.history import NOW, chain, counts, declare, load, purge, status
from support.lab import COPY, RAW, ref
from support.publishing import insert
from support.terminal import metadag

pytestmark = pytest.mark.without_airflow


def verify(lab, *flags, as_of=NOW):
    done = metadag(lab.folder, "verify", "--json", "--as-of", as_of, *flags)
    found = [(one["relation"], f"{one['first']}..{one['last']}") for one in json.loads(done.stdout)["differences"]]
    assert done.returncode == bool(found)
    return found


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ("update @.events set amount = 2 where id = 8", [days(8)]),
        ("update @.events set date = date '2024-01-09' where id = 7", [days(7), days(9)]),
        ("delete from @.events where id = 8", [days(8)]),
        ("insert into @.events (id, date, amount) values (6, date '2024-01-06', 1)", [days(6)]),
        ("update @.events set loaded_at = now()", []),
    ],
)
@pytest.mark.parametrize("warehouse", ["postgres", "duckdb"])
def test_any_change_in_the_newest_days_is_noticed(lab, tmp_path, warehouse, change, stale):
    lab = lab if warehouse == "postgres" else Duck(tmp_path / "duck")
    declare(lab, compare_days=5, volatile_columns=["loaded_at"])
    lab.batched("a", retry_empty_days=0)
    insert(lab, *((day, day, 1) for day in range(1, 11) if day != 6))
    lab.run()
    lab.sql(change)

    assert lab.plan() == ({"a": [(label, "stale") for label in stale]} if stale else {})
    assert lab.run().built.get("a", []) == stale
    assert (lab.rows("a"), lab.run().built) == (lab.source_rows, {})


def test_the_comparison_goes_back_over_an_outage_and_a_load_time_catches_older_rows(lab):
    declare(lab, compare_days=2, loaded_at_column="loaded_at")
    lab.batched("a")
    lab.load(last="2024-01-20")
    lab.run()
    lab.sql("update @.events set amount = 2 where id = 9")
    lab.load("2024-01-02", "2024-01-02", loaded_at="2024-01-20")

    assert lab.run("2024-01-21").built == {"a": [days(2), days(9), days(11, 20)]}
    assert verify(lab, as_of="2024-01-21") == []


def test_erasing_a_customer_from_three_years_takes_one_command(lab):
    sizes = {"start_date": "2021-01-01", "days_max": 2000}
    declare(lab, compare_days=3)
    chain(lab, daily={**sizes, "reads_days_before": 1}, closed_before="2021-02-01", **sizes)
    lab.batched("aside", columns={"amount": ["not_null"]}, meta={"testing": {"before_publish": True}})
    load(lab, "2021-01-01", rows=4)
    held = ("2021-01-15", "2022-06-01", "2023-12-24")
    lab.sql("insert into @.events values " + ", ".join(f"(7, '{date}', 1)" for date in held))
    lab.sql("update @.events set amount = null where date = '2024-01-20'")
    lab.run(NOW)
    lab.sql("delete from @.events where id = 7")
    assert verify(lab) == [("raw.events", f"{date}..{date}") for date in held]
    before = {model: len(lab.events(model)) for model in ("fact", "daily")}

    done = metadag(lab.folder, "run", "--verify", "--as-of", NOW, "--json")

    report = json.loads(done.stdout)
    assert {model: report["days"][model]["built"] for model in before} == {"fact": 2, "daily": 4}
    assert lab.sql("select cast(date as text) from @.fact where id = 7") == [("2021-01-15",)]
    unreached = [(one["model"], one["first"], one["last"], one["cause"].split()[:2]) for one in report["left_out"]]
    assert sorted(unreached) == [
        ("aside", "2024-01-20", "2024-01-20", ["its", "withheld"]),
        ("fact", "2021-01-01", "2021-01-31", ["closed,", "since"]),
    ]
    assert verify(lab) == []


def test_verify_names_the_days_of_a_table_that_was_changed_from_outside(lab):
    chain(lab, closed_before="2024-01-04", keep_days=29)
    load(lab)
    lab.run(NOW)
    lab.run(NOW)
    lab.sql("alter table @.fact add column later int")
    assert verify(lab) == []
    lab.sql("delete from @.fact where date = '2024-01-10'")
    lab.sql("update @.fact set amount = 2 where date in ('2024-01-03', '2024-01-20') and id % 100 = 1")
    lab.sql("alter table @.fact drop column later")
    ledger = lab.sql("select count(*) from @.metadag_ledger")

    assert verify(lab) == [("fact", days(3)), ("fact", days(10)), ("fact", days(20))]
    assert (verify(lab, "--start-date", "2024-01-15"), verify(lab, "-s", "daily")) == ([("fact", days(20))], [])
    assert lab.plan(NOW, verify=True)["fact"] == [(days(10), "differs"), (days(20), "differs")]
    assert lab.sql("select count(*) from @.metadag_ledger") == ledger

    narrowed = lab.run(NOW, verify=True, start_date="2024-01-15")
    ended = lab.run(NOW, verify=True)

    assert narrowed.built == {"fact": [days(20)], "daily": [days(20)]}
    assert ended.built == {"fact": [days(10)], "daily": [days(10)]}
    assert "differs from its record, but is closed" in ended.log
    assert verify(lab) == [("fact", days(3))]


def test_days_without_a_fingerprint_are_verified_by_their_counts(lab):
    lab.batched("fact", fingerprint=False)
    load(lab)
    lab.run(NOW)
    lab.sql("update @.fact set amount = 2; delete from @.fact where date = '2024-01-10' and id % 100 = 1")

    assert verify(lab) == [("fact", days(10))]


def test_verify_takes_no_purged_day_for_a_change_and_the_guard_holds_where_nobody_said_so(lab):
    declare(lab, compare_days=3, keep_days=20)
    chain(lab)
    load(lab)
    lab.run("2024-01-21")
    lab.run(NOW)
    purge(lab, "2024-01-11")
    assert verify(lab) == []

    declare(lab, compare_days=3)
    assert (lab.run(NOW, verify=True).failed, len(counts(lab))) == (["metadag_alerts"], 30)


def with_customers(lab, rule, kind="source", **source):
    """`orders` looks its amount up in a dimension, whose one row was created on the first day."""
    lab.source({"name": "customers", **({"config": {"meta": {"incrementality": source}}} if source else {})})
    lab.sql("create table raw.customers as select 1 as rate, date '2024-01-01' as date, now() as loaded_at")
    name, read = "raw.customers", "{{ source('raw', 'customers') }}"
    if kind == "seed":
        lab.write("seeds/rates.csv", "rate\n1\n")
    elif kind == "batched":
        lab.batched("rates", sql=COPY.format(read).replace("id, date, amount", "rate, date"), retry_empty_days=0)
    elif kind != "source":
        lab.model("rates", f"select * from {read}", kind)
    name, read = (name, read) if kind == "source" else ("rates", ref("rates"))
    sql = COPY.format(RAW).replace("amount", f"(select max(rate) from {read}) as amount")
    lab.batched("orders", sql=sql)
    described = lab.read("models/orders.yml")
    described["models"][0]["config"]["meta"]["incrementality"]["reads"] = {name: rule} if rule else {}
    lab.write("models/orders.yml", described)
    lab.load()
    assert lab.run().state == "success"


def raise_the_rate(lab):
    lab.sql("update raw.customers set rate = 2, loaded_at = now()")
    if (lab.folder / "seeds").exists():
        lab.write("seeds/rates.csv", "rate\n2\n")


WATCH = {"loaded_at_column": "loaded_at"}


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("source", {}),
        ("source", WATCH),
        ("table", {}),
        ("table", WATCH),
        ("view", {}),
        ("seed", {}),
        ("batched", WATCH),
    ],
)
@pytest.mark.parametrize(("rule", "stale"), [("ALL", [days(1, 10)]), ({"newest": "3"}, [days(8, 10)]), ("none", None)])
def test_a_change_in_a_dimension_makes_the_days_of_its_rule_stale(lab, kind, source, rule, stale):
    with_customers(lab, rule, kind, **source)
    assert "orders" not in lab.run().built
    raise_the_rate(lab)

    assert lab.run().built.get("orders") == stale
    assert "orders" not in lab.run().built
    assert lab.sql("select count(*) from @.orders where amount = 2") == [({"ALL": 10, "none": 0}.get(str(rule), 3),)]


def test_without_a_rule_an_input_acts_as_before_and_status_names_it(lab):
    with_customers(lab, None, "table")
    raise_the_rate(lab)

    assert lab.run().built == {}
    assert sorted(status(lab)["models"][0]["unfollowed"]) == ["raw.customers", "raw.events"]


def test_a_rule_of_days_holds_for_its_own_input_only(lab):
    with_customers(lab, {"before": 2}, "source", **WATCH)
    lab.source(
        {"name": "customers", "config": {"meta": {"incrementality": WATCH}}}, config={"meta": {"incrementality": WATCH}}
    )
    lab.run()
    raise_the_rate(lab)
    lab.load("2024-01-06", "2024-01-06", loaded_at="2024-01-11")

    assert lab.run().built == {"orders": [days(1, 3), days(6)]}


def test_a_failed_day_of_a_dimension_holds_every_day_that_reads_it_whole(lab):
    with_customers(lab, "none", "batched", **WATCH)
    described = lab.read("models/rates.yml")
    described["models"][0]["columns"] = [{"name": "rate", "data_tests": ["not_null"]}]
    lab.write("models/rates.yml", described)
    lab.sql("update raw.customers set rate = null, loaded_at = now()")
    lab.load("2024-01-11", "2024-01-11")

    ended = lab.run("2024-01-12")

    assert (ended.failed, len(lab.rows("orders"))) == (["rates.test"], 10)


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"rats": "all"}, "Did you mean rates"),
        ({"rates": "some"}, "is no rule"),
        ({"rates": {"newest": 3, "before": 1}}, "is no rule"),
        ({"rates": {"before": 3}}, "its days are not recorded"),
        ({"customers": "all"}, "Name that table instead"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(lab, rules, said):
    with_customers(lab, None, "table")
    described = lab.read("models/orders.yml")
    described["models"][0]["config"]["meta"]["incrementality"]["reads"] = rules
    lab.write("models/orders.yml", described)

    with pytest.raises(InputError, match=f"orders .*meta.incrementality.reads.*{said}"):
        lab.run()


def test_an_old_day_is_compared_before_it_is_read_and_a_lost_column_is_a_difference(lab):
    declare(lab, compare_days=2)
    lab.batched("a")
    lab.load()
    lab.run()
    lab.sql("update @.events set amount = 999 where id = 3")
    lab.run(full_refresh=True)
    lab.sql("update @.events set amount = 1")
    assert verify(lab, as_of="2024-01-11") == [("raw.events", days(3))]

    lab.sql("alter table @.events drop column loaded_at; update @.events set amount = 2 where id = 4")

    assert (lab.run(verify=True).state, lab.rows("a")) == ("success", lab.source_rows)
