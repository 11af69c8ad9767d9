models:
  - name: int_customer_profiles
    description: Customers without what identifies them.
    config:
      materialized: ephemeral

  - name: int_revenue_orders
    description: The orders that count as revenue.
    config:
      materialized: ephemeral

  - name: int_events_session
    description: >
      Each event with its session. A pause of 30 minutes ends a session, and midnight does not.
      Only a session that outlasts a whole calendar day is cut.
    config:
      materialized: incremental
      incremental_strategy: microbatch
      event_time: occurred_at
      begin: "2024-01-01"
      batch_size: day
      lookback: 1
      full_refresh: false
      meta:
        unique_key: [event_id]
        # A late event before midnight can join two sessions, so it makes the next day stale too.
        incrementality: {reads_days_before: 1}
        testing: {days_max: 7, date_column: event_date}
    data_tests:
      - metadag.unique_key_meta

  - name: int_touches
    description: The start of each session, with the channel that brought it.
    config:
      materialized: view

  - name: int_sessions
    description: One row a session, in the day on which it began. That day is due once the next one is over.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01, date_column: session_date, reads_days_after: 1}

  - name: int_order_attribution
    description: >
      Each order's revenue, shared among the customer's touches in the 7 days before it. A single touch takes
      all and two take half each. Otherwise the first and the last take 40% each, and the others share 20%.
      An order with no touch is `direct`.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        unique_key: [order_date, order_id, touch_number]
        incrementality: {start_date: 2024-01-01, date_column: order_date, reads_days_before: 7}
        testing: {days_max: 7}
    data_tests:
      - metadag.unique_key_meta

  - name: int_channel_spend
    description: Ad spend by day and channel.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        # Yesterday's spend is not reported until this morning.
        incrementality: {start_date: 2024-01-01, date_column: spend_date, days_max: 366, days_back_from_today: 2}

unit_tests:
  - name: single_touch_takes_the_whole_order
    description: Touches after the order, over 7 days before it or of another customer earn nothing.
    model: int_order_attribution
    given:
      - input: ref('int_revenue_orders')
        format: sql
        rows: |
          select order_id, customer_id, timestamp '2024-01-10 12:00' as ordered_at, date '2024-01-10' as order_date, revenue_cents
          from (values (1, 1, 5000), (2, 2, 700)) as orders (order_id, customer_id, revenue_cents)
      - input: ref('int_touches')
        format: csv
        rows: |
          session_id,customer_id,channel,touched_at,touch_date
          1,1,paid_social,2024-01-03 11:59:59,2024-01-03
          2,1,email,2024-01-09 08:00:00,2024-01-09
          3,1,paid_search,2024-01-10 12:00:01,2024-01-10
          4,3,paid_search,2024-01-10 09:00:00,2024-01-10
    expect:
      rows:
        - {order_id: 1, touch_number: 1, channel: email, attributed_cents: 5000}
        - {order_id: 2, touch_number: 1, channel: direct, attributed_cents: 700}

  - name: first_and_last_touch_take_most
    model: int_order_attribution
    given:
      - input: ref('int_revenue_orders')
        format: sql
        rows: |
          select order_id, customer_id, timestamp '2024-01-10 12:00' as ordered_at, date '2024-01-10' as order_date, revenue_cents
          from (values (1, 1, 1001), (2, 2, 999)) as orders (order_id, customer_id, revenue_cents)
      - input: ref('int_touches')
        format: csv
        rows: |
          session_id,customer_id,channel,touched_at,touch_date
          4,1,paid_search,2024-01-05 08:00:00,2024-01-05
          3,1,email,2024-01-06 08:00:00,2024-01-06
          2,1,direct,2024-01-07 08:00:00,2024-01-07
          1,1,paid_social,2024-01-10 08:00:00,2024-01-10
          5,2,email,2024-01-08 08:00:00,2024-01-08
          6,2,paid_search,2024-01-09 08:00:00,2024-01-09
    expect:
      rows:
        - {order_id: 1, touch_number: 1, channel: paid_search, attributed_cents: 400}
        - {order_id: 1, touch_number: 2, channel: email, attributed_cents: 100}
        - {order_id: 1, touch_number: 3, channel: direct, attributed_cents: 100}
        - {order_id: 1, touch_number: 4, channel: paid_social, attributed_cents: 401}
        - {order_id: 2, touch_number: 1, channel: email, attributed_cents: 499}
        - {order_id: 2, touch_number: 2, channel: paid_search, attributed_cents: 500}
