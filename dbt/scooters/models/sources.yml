sources:
  - name: scooters_raw
    tables:
      - name: events
        description: What the rental app sent, some of it twice. `dbt run-operation load_events` fills it.
