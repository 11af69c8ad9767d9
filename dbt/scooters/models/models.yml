models:
  - name: events_prep
    description: Raw events, with the day that each belongs to.
    config:
      materialized: view

  - name: events_clean
    description: Each event once.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        unique_key: [user_id, timestamp, type_id]
        # This block makes the model batched: one Airflow task for every 60 days that are due.
        incrementality:
          start_date: 2023-06-01
          days_max: 60
          volatile_columns: [updated_at]
        # New rows are tested aside, so a day with an event of no user never reaches this table.
        testing:
          before_publish: true
    columns:
      - name: user_id
        data_tests: [not_null]
      - name: updated_at
        description: When the row was written.

  - name: events_full
    description: Events with the name of their type.
    config:
      materialized: view
      meta:
        unique_key: [user_id, timestamp, type_id]
        # Tests read the newest 60 days, and any older day that was written since it last passed.
        testing:
          days_max: 60
    data_tests:
      - metadag.unique_key_meta
    columns:
      - name: type
        data_tests: [not_null]

  - name: events_daily
    description: Events, users, searches and rides of each day.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality:
          start_date: 2023-06-01
          days_max: 60
    columns:
      - name: date
        data_tests: [unique]

  - name: events_rolling_7d
    description: Searches and rides in the seven days that end on each day.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality:
          start_date: 2023-06-01
          days_max: 60
          # When a day of events_daily is rewritten, that day and the next six are rebuilt here.
          reads_days_before: 6
    columns:
      - name: date
        data_tests: [unique]

  - name: mart_weekly_usage
    description: Usage by calendar week, from Monday. Small enough to rebuild whole.
    config:
      materialized: table
    columns:
      - name: week_start
        data_tests: [unique, not_null]
