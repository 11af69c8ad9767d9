sources:
  - name: shop_raw
    description: The shop's own tables. `dbt run-operation load_shop` fills them. Times are UTC.
    tables:
      - name: customers
        description: One row a customer, updated in place and deleted on request.
        columns:
          - name: customer_id
            data_tests: [unique, not_null]

      - name: products
        description: The catalogue as it is now.
        columns:
          - name: product_id
            data_tests: [unique, not_null]

      - name: orders
        description: One row an order, updated in place as its status changes.
        config:
          meta:
            # A watched source: a newly loaded row makes the day of its order stale, however old.
            incrementality: {date_column: ordered_at, loaded_at_column: loaded_at}
          # dbt measures this against the clock, so it only warns: the data may well be historical.
          loaded_at_field: loaded_at
          freshness:
            warn_after: {count: 2, period: day}

      - name: order_items
        description: The lines of each order. They arrive with it and never change, so they need no watch.

      - name: payments
        description: Charges and refunds. Refunds arrive a day late.
        config:
          meta:
            incrementality: {date_column: paid_at, loaded_at_column: loaded_at}

      - name: shipments
        description: One row a parcel, updated in place on delivery.
        config:
          meta:
            incrementality: {date_column: shipped_at, loaded_at_column: loaded_at}

      - name: web_events
        description: What visitors did on the site. Some events arrive a day late.
        config:
          meta:
            incrementality: {date_column: occurred_at, loaded_at_column: loaded_at}

      - name: ad_spend
        description: Spend by day and network, reported on the next morning.
