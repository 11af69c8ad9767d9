import pytest

TABLES = ["customers", "products", "orders", "order_items", "payments", "shipments", "web_events", "ad_spend"]


@pytest.fixture(scope="module")
def at_once(make_example):
    shop = make_example("shop", "duckdb")
    shop.load(until="2024-01-20", orders_per_day=20)
    return shop


@pytest.mark.parametrize("target", ["postgres", "duckdb"])
def test_loading_in_steps_equals_loading_at_once_on_duckdb(make_example, at_once, target):
    in_steps = make_example("shop", target)
    in_steps.load(until="2024-01-03", orders_per_day=20)
    for until in ("2024-01-17", "2024-01-18", "2024-01-18", "2024-01-20"):
        in_steps.load(until=until)

    for table in TABLES:
        expected = at_once.rows(f"shop_raw.{table}")
        assert expected, table
        assert in_steps.rows(f"shop_raw.{table}") == expected, table


def test_the_shop_is_shown_as_of_until(at_once):
    assert at_once.sql("select count(*) from shop_raw.orders") == [(19 * 20,)]
    for table in TABLES:
        assert at_once.sql(f"select max(loaded_at) < '2024-01-20' from shop_raw.{table}") == [(True,)], table

    statuses = "select distinct status from shop_raw.orders where not is_fraudulent and ordered_at"
    assert set(at_once.sql(f"{statuses} < '2024-01-17'")) == {("delivered",), ("cancelled",)}
    assert set(at_once.sql(f"{statuses} >= '2024-01-19'")) >= {("paid",), ("shipped",)}


@pytest.mark.parametrize(
    "rows",
    [
        "shop_raw.orders where updated_at >= ordered_at + interval '10 days'",
        "shop_raw.orders where customer_id not in (select customer_id from shop_raw.customers)",
        "shop_raw.web_events where cast(loaded_at as date) > cast(occurred_at as date)",
        "shop_raw.payments where cast(loaded_at as date) > cast(paid_at as date)",
    ],
)
def test_the_awkward_rows_are_there(at_once, rows):
    assert at_once.sql(f"select count(*) > 0 from {rows}") == [(True,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{until: 2024-01-10}", "already loaded beyond 2024-01-10"),
        ("{until: 2023-12-31}", "opens on 2024-01-01"),
        ("{until: 2024-01-21, orders_per_day: 30}", "was loaded with orders_per_day: 20"),
        ("{until: 2024-01-21, orders_per_day: 0}", "must be a whole number"),
    ],
)
def test_a_load_that_does_not_fit_is_refused(at_once, arguments, message):
    outcome, errors = at_once.try_dbt("run-operation", "load_shop", "--args", arguments)

    assert not outcome.success
    assert message in errors
    assert at_once.sql("select count(*) from shop_raw.loads") == [(1,)]
