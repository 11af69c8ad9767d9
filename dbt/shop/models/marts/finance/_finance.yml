models:
  - name: mart_revenue_daily
    description: Revenue by day and country, without cancelled and fraudulent orders.
    config:
      materialized: incremental
      incremental_strategy: delete+insert
      unique_key: [order_date, country_code]
      meta:
        maturity: high
        # The default, spelt out: no day is built until that day has passed every test upstream.
        wait_for_tests: all
        incrementality: {start_date: 2024-01-01, date_column: order_date, lookback: 7}
        testing:
          days_max: 14
          row_conditions:
            margin_within_revenue: margin_cents <= revenue_cents
            no_revenue_without_orders: orders > 0 or revenue_cents = 0
    data_tests:
      - metadag.unique_key_meta
      - metadag.row_conditions
      - metadag.owner_exists:
          arguments: {to: ref('teams')}

  - name: mart_revenue_rolling_28d
    description: Orders and revenue in the 28 days that end on each day.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01, date_column: order_date, days_max: 366, reads_days_before: 27}

  - name: mart_revenue_by_period
    description: Revenue by week, month and quarter. The one query is rendered for each, and the results are unioned.
    config:
      materialized: multi_stage_table
      meta:
        stages: [week, month, quarter]
        unique_key: [period, period_start]
    data_tests:
      - metadag.unique_key_meta

  - name: mart_cash_daily
    description: Charges and refunds by day and method.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        # Waits for this one test, which gets a task of its own.
        wait_for_tests: [orders_are_charged_in_full]
        incrementality: {start_date: 2024-01-01, date_column: payment_date}

  - name: mart_cash_balance
    description: The running total of cash taken.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        # Each batch starts from the balance before it, so a late refund has every later day rebuilt, oldest first.
        incrementality: {start_date: 2024-01-01, date_column: payment_date, days_max: 366, ordered: true}
    columns:
      - name: payment_date
        data_tests: [unique]

unit_tests:
  - name: revenue_excludes_orders_that_do_not_count
    description: France keeps a row of zeros, which overwrites what its order earned before it was cancelled.
    model: mart_revenue_daily
    given:
      - input: ref('mart_orders')
        format: csv
        rows: |
          order_date,country_code,status,is_fraudulent,counts_as_revenue,revenue_cents,cost_cents
          2024-01-10,DE,delivered,false,true,1000,600
          2024-01-10,DE,paid,false,true,500,200
          2024-01-10,DE,delivered,true,false,9000,100
          2024-01-10,FR,cancelled,false,false,700,400
    expect:
      rows:
        - {country_code: DE, orders: 2, revenue_cents: 1500, margin_cents: 700}
        - {country_code: FR, orders: 0, revenue_cents: 0, margin_cents: 0}
