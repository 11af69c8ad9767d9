models:
  - name: mart_delivery_daily
    description: How each carrier has done with the parcels of each day.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01, date_column: ship_date}

  - name: mart_open_orders
    description: The orders that are still to be packed.
    config:
      meta:
        # Packing goes on even if a figure in mart_orders is in doubt.
        wait_for_tests: none
