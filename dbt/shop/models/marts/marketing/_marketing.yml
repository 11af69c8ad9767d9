models:
  - name: mart_funnel_daily
    description: How far each day's sessions got toward the checkout.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01, date_column: session_date}
        testing:
          days_max: 7
          row_conditions:
            visitors_have_sessions: visitors between 1 and sessions
    data_tests:
      - metadag.row_conditions

  - name: mart_marketing_daily
    description: Attributed revenue and spend by day and channel. A day is due once its spend is.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        # Waits for both upstreams to be built, but only for this one's tests.
        wait_for_tests: [int_order_attribution]
        incrementality: {start_date: 2024-01-01}

  - name: mart_channel_returns
    description: Attributed revenue as a percentage of spend, by month and channel. NULL for a free channel.
