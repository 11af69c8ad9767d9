models:
  - name: hourly
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-24, grain: hour, date_column: clicked_at, timezone: America/New_York}
  - name: merged
    config:
      materialized: incremental
      incremental_strategy: merge
      unique_key: id
      meta:
        incrementality: {start_date: 2024-01-24, date_column: clicked_at, timezone: America/New_York}
        testing: {days_max: 2}
    columns:
      - {name: id, data_tests: [unique]}
  - name: stored
    config:
      materialized: table
      meta:
        testing: {days_max: 2, date_column: clicked_at}
    columns:
      - {name: amount, data_tests: [not_null]}
  - name: clean
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01}
        testing: {days_max: 2}
    columns:
      - {name: amount, data_tests: [not_null]}
  - name: viewed
    config:
      materialized: view
      meta: {deprecated: true}
  - name: rolling
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-18, reads_days_before: 1}
  - name: running_total
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-20}
  - name: capped
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-20, days_max: 3}
  - name: report
    config: {materialized: table}
