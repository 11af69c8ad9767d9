"""Adding a column, renaming a model and moving one lose no day, and rebuild none without need."""

import pytest

from metadag.errors import InputError
from support.days import days
from support.duck import Duck
from support.history import accept, status
from support.lab import COPY, RAW, ref
from support.publishing import insert

pytestmark = pytest.mark.without_airflow

WIDER = COPY.format(RAW).replace("amount", "amount, id * 2 as twice")
STATES = [
    (days(1, 2), "passed"),
    (days(3), "failed"),
    (days(4), "passed"),
    (days(5), "passed", "accepted"),
    (days(6), "passed"),
]


def test_a_new_column_that_dbt_leaves_out_keeps_its_days_flagged_until_it_is_added(lab):
    lab.batched("a")
    lab.load()
    lab.run()
    lab.batched("a", sql=WIDER)

    assert "a has no column twice, so dbt has left it out" in lab.run(start_date="2024-01-08").log
    assert [its["flags"] for its in status(lab, "2024-01-11")["models"][0]["ranges"]] == [["code_changed"]] * 2

    lab.batched("a", sql=WIDER, config={"on_schema_change": "append_new_columns"})
    assert lab.run(changed=True, start_date="2024-01-08").built == {"a": [days(8, 10)]}
    assert lab.sql("select count(*), count(twice) from @.a") == [(10, 3)]
    assert lab.status("a") == [(days(1, 7), "passed", "code_changed"), (days(8, 10), "passed")]


def orders(lab, name, config=None, **keys):
    """The one model of that role, and its reader."""
    for file in lab.folder.glob("models/*orders*"):
        file.unlink()
    own = {"accepted_values": {"name": "small", "arguments": {"values": [1], "quote": False}}}
    lab.batched(name, columns={"amount": ["not_null", own]}, meta={"testing": {"days_max": 1}}, config=config, **keys)
    lab.batched("reader", ref(name))


def troubled(lab):
    """The third day is failed and the fifth accepted. The source keeps neither the first two nor the fifth."""
    orders(lab, "orders")
    insert(lab, (1, 1, 1), (2, 2, 1), (3, 3, None), (4, 4, 1), (5, 5, 2), (6, 6, 1))
    lab.run("2024-01-07")
    accept(lab, "orders", "2024-01-05")
    lab.run("2024-01-07")
    lab.sql("delete from @.events where id in (1, 2, 5)")


def states(lab, name):
    return [tuple(word for word in its if word != "code_changed") for its in lab.status(name, "2024-01-07")]


@pytest.mark.parametrize(
    ("name", "config", "recorded_as", "table"),
    [
        ("shop_orders", None, "orders", "analytics.shop_orders"),
        ("orders_v", {"schema": "sales"}, "analytics.orders", "analytics_sales.orders_v"),
        ("orders", {"schema": "sales"}, '"analytics"."orders"', "analytics_sales.orders"),
        ("shop_orders", {"alias": "orders"}, None, "analytics.orders"),
    ],
)
@pytest.mark.parametrize("warehouse", ["postgres", "duckdb"])
def test_it_keeps_its_passed_failed_and_accepted_days(lab, tmp_path, warehouse, name, config, recorded_as, table):
    lab = lab if warehouse == "postgres" else Duck(tmp_path / "duck")
    troubled(lab)
    orders(lab, name, config, recorded_as=recorded_as)
    assert states(lab, name) == STATES

    ended = lab.run("2024-01-07")

    assert (ended.failed, ended.built, states(lab, name)) == ([f"{name}.test"], {name: [days(3)]}, STATES)
    assert (lab.sql(f"select count(*) from {table}"), len(lab.rows("reader"))) == ([(6,)], 5)
    lab.sql("update @.events set amount = 1")
    assert (lab.run("2024-01-07").state, len(lab.rows("reader"))) == ("success", 6)


def test_it_can_be_renamed_again_and_back(lab):
    troubled(lab)
    for name, recorded_as in [("shop_orders", "orders"), ("web_orders", "orders"), ("orders", None)]:
        orders(lab, name, recorded_as=recorded_as)
        assert (lab.run("2024-01-07").built, states(lab, name), len(lab.rows(name))) == ({name: [days(3)]}, STATES, 6)


def test_a_table_that_was_renamed_by_hand_is_pointed_out(lab):
    troubled(lab)
    lab.sql("alter table @.orders rename to shop_orders")
    orders(lab, "shop_orders")

    ended = lab.run("2024-01-07")

    assert (ended.failed, ended.built, len(lab.rows("reader"))) == (["shop_orders.plan"], {}, 5)
    assert "set meta.incrementality.recorded_as: analytics.orders in models/shop_orders.yml" in ended.log
    assert states(lab, "shop_orders") == [(days(1, 6), "missing", "blocked")]
    orders(lab, "shop_orders", recorded_as="odrers")
    assert lab.run("2024-01-07").failed == ["shop_orders.plan"]
    lab.sql("create view @.orders as table @.shop_orders")
    orders(lab, "shop_orders", recorded_as="analytics.orders")
    assert (lab.run("2024-01-07").failed, states(lab, "shop_orders")) == (["shop_orders.test"], STATES)


def test_it_takes_over_nothing_that_another_model_or_table_has(lab):
    troubled(lab)
    lab.sql("create table @.shop_orders as table @.orders")
    orders(lab, "shop_orders", recorded_as="orders")
    assert "Move the second out of the way" in lab.run("2024-01-07").log

    lab.batched("orders")
    with pytest.raises(InputError, match=r"recorded_as is analytics\.orders, which is the record of orders"):
        lab.run("2024-01-07")


@pytest.mark.parametrize(("limit", "state"), [(1, ("passed", "accepted")), (0, ("failed",))])
def test_an_acceptance_outlives_a_rename_unless_the_test_is_edited_too(lab, limit, state):
    lab.batched("orders")
    lab.write("tests/big.sql", f"select * from {ref('orders')} where amount > 1")
    insert(lab, (1, 1, 5))
    lab.run("2024-01-02")
    accept(lab, "orders", None)
    for file in lab.folder.glob("models/orders*"):
        file.unlink()
    lab.batched("sales", recorded_as="orders")
    lab.write("tests/big.sql", f"select * from {ref('sales')} where amount > {limit}")

    lab.run("2024-01-02")

    assert tuple(word for word in lab.status("sales", "2024-01-02")[0][1:] if word != "code_changed") == state


def test_a_key_without_a_record_is_pointed_out(lab):
    troubled(lab)
    orders(lab, "shop_orders", recorded_as="odrers")

    assert "If it was one of analytics.orders, correct its recorded_as" in lab.run("2024-01-07").log
    assert len(lab.rows("orders")) == 6
