models:
  - name: stg_customers
    description: Customers as they are now.
    config:
      meta:
        pii_policy: {has_pii: true, pii_fields: [email]}
    data_tests:
      - metadag.pii_fields_exist

  - name: stg_products
    description: Products at their present price.

  - name: stg_orders
    description: Orders in their present status.
    config:
      meta:
        # Windows the row-by-row tests below, so that they do not read three years of orders each day.
        testing: {days_max: 7, date_column: order_date}
    columns:
      - name: status
        data_tests:
          - accepted_values:
              arguments:
                values: [placed, paid, shipped, delivered, cancelled]
      - name: country_code
        data_tests:
          - not_null
          - relationships:
              arguments: {to: ref('countries'), field: country_code}

  - name: stg_order_items
    description: Order lines, valued at the price and cost of the day of the order.

  - name: stg_payments
    description: Charges and refunds, both as positive amounts.

  - name: stg_shipments
    description: Parcels. `delivered_at` is NULL for those on their way.

  - name: stg_web_events
    description: Site events. `customer_id` is NULL for a visitor who is not signed in.
    config:
      event_time: occurred_at
      meta:
        testing: {days_max: 7, date_column: event_date}
    columns:
      - name: utm_source
        data_tests:
          # A new source counts as `other` until the seed names it, which is no reason to stop.
          - relationships:
              name: traffic_sources_are_known
              arguments: {to: ref('channels'), field: utm_source}
              config: {severity: warn}

  - name: stg_ad_spend
    description: Spend by day and traffic source.
