"""The shop under plain dbt. One build serves all tests, so those that change rows come last."""

from collections import Counter
from datetime import datetime, timedelta

import pytest


def window(first, days):
    """The flags that make batched and microbatch models build the same days."""
    end = datetime.fromisoformat(first) + timedelta(days=days)
    return [
        *("--vars", f"{{start_date: {first}, days_max: {days}}}"),
        *("--event-time-start", first, "--event-time-end", f"{end:%Y-%m-%d}"),
    ]


@pytest.fixture(scope="module", params=["postgres", "duckdb"])
def first_build(request, make_example):
    shop = make_example("shop", request.param)
    shop.load(until="2024-01-07", orders_per_day=20)
    return shop, shop.dbt("build", *window("2024-01-01", 6), "--exclude", "test_name:data_freshness")


@pytest.fixture
def shop(first_build):
    return first_build[0]


def sessions_of(events):
    """The session of each (event, visitor, time), worked out over all of history at once."""
    latest, sessions = {}, {}
    for event, visitor, at in sorted(events, key=lambda event: (event[2], event[0])):
        session, last_seen = latest.get(visitor, (None, datetime.min))
        sessions[event] = session if at - last_seen < timedelta(minutes=30) else event
        latest[visitor] = (sessions[event], at)
    return sessions


def test_everything_builds_and_passes(first_build):
    shop, results = first_build

    kinds = Counter(result.node.resource_type for result in results)
    assert {result.status for result in results} == {"success", "pass"}
    assert kinds["model"] >= 30
    assert (kinds["snapshot"], kinds["unit_test"]) == (2, 4)
    for result in results:
        if result.node.resource_type == "model":
            assert shop.sql(f"select count(*) > 0 from {result.node.relation_name}") == [(True,)], result.node.name


def test_attribution_shares_out_every_cent(shop):
    attributed = shop.sql("select order_id, sum(attributed_cents) from shop.int_order_attribution group by 1")

    assert dict(attributed) == dict(
        shop.sql(
            "select order_id, revenue_cents from shop.mart_orders where status <> 'cancelled' and not is_fraudulent"
        )
    )


def test_sessions_split_at_30_minutes_and_not_at_midnight(shop):
    times = ["01-02 23:20:00", "01-02 23:49:59", "01-03 00:10:00", "01-03 00:40:00"]
    for event, at in enumerate(times, start=900001):
        shop.sql(
            f"insert into shop_raw.web_events values ({event}, -1, null, 'page_view', '', '2024-{at}', '2024-{at}')"
        )

    shop.dbt("run", "--select", "int_events_session", "int_sessions", *window("2024-01-02", 2))

    built = dict(shop.sql("select event_id, session_id from shop.int_events_session"))
    assert [built[event] for event in range(900001, 900005)] == [900001, 900001, 900001, 900004]
    assert built == sessions_of(shop.sql("select event_id, visitor_id, occurred_at from shop_raw.web_events"))
    assert dict(shop.sql("select session_id, events from shop.int_sessions")) == Counter(built.values())


def test_cancelling_old_orders_neither_doubles_them_nor_leaves_their_revenue(shop):
    revenue = "select sum(revenue_cents) from shop.mart_revenue_daily where order_date = '2024-01-01'"
    assert shop.sql(revenue)[0][0] > 0
    shop.sql("update shop_raw.orders set status = 'cancelled' where ordered_at < '2024-01-02'")

    shop.dbt("run", "--select", "mart_orders", "mart_revenue_daily", *window("2024-01-01", 1))

    assert shop.rows("(select order_id, status from shop.mart_orders) as built") == shop.rows(
        "(select order_id, status from shop_raw.orders) as source"
    )
    assert shop.sql(revenue) == [(0,)]


def test_freshness_is_measured_against_the_clock(shop):
    outcome, _ = shop.try_dbt("test", "--select", "test_name:data_freshness")
    assert [result.status for result in outcome.result] == ["fail"]

    shop.sql("update shop.mart_orders set ordered_at = current_date where order_id = 120")
    assert [result.status for result in shop.dbt("test", "--select", "test_name:data_freshness")] == ["pass"]


def test_snapshots_record_changes_and_close_deleted_rows(shop):
    shop.sql("update shop_raw.customers set tier = 'plus', updated_at = '2024-01-07 09:00' where customer_id = 1")
    shop.sql("delete from shop_raw.customers where customer_id = 2")
    shop.sql("update shop_raw.products set price_cents = 1 where product_id = 1")
    shop.sql("delete from shop_raw.products where product_id = 2")

    shop.dbt("snapshot")

    assert shop.sql(
        "select customer_id, tier, is_current from shop.customer_history where customer_id <= 2 order by 1, valid_from"
    ) == [(1, "basic", False), (1, "plus", True), (2, "basic", False)]
    assert shop.sql(
        "select product_id, price_cents = 1, is_current from shop.product_price_history"
        " where product_id <= 2 order by 1, valid_from"
    ) == [(1, False, False), (1, True, True), (2, False, False)]
