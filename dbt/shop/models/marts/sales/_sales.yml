models:
  - name: mart_orders
    description: >
      One row an order, in its present status. Its day is the day it was placed, which never changes: when an
      old order is updated, the watch on the source has that day merged again.
    config:
      materialized: incremental
      incremental_strategy: merge
      unique_key: order_id
      # The usual `order_date > current_date - 7` would hide an old order from its update, and insert it twice.
      # This narrows the merge to the batch's days, however old they are.
      incremental_predicates: ["DBT_INTERNAL_DEST.order_date = DBT_INTERNAL_SOURCE.order_date"]
      on_schema_change: append_new_columns
      meta:
        maturity: high
        incrementality: {start_date: 2024-01-01, date_column: order_date, lookback: 1}
        testing:
          days_max: 7
          row_conditions:
            has_items: units > 0
            discount_within_price: discount_cents between 0 and goods_cents
            updated_after_placing: updated_at >= ordered_at
          data_freshness: {column: ordered_at, unit: day, max_delay: 2}
    data_tests:
      - metadag.unique_key_meta
      - metadag.row_conditions
      - metadag.data_freshness
      # Two parents, neither upstream of the other: it holds up the children of both.
      - charged_in_full:
          name: orders_are_charged_in_full
          arguments: {payments: ref('stg_payments')}
          config:
            meta: {windowed: true}
    columns:
      - name: counts_as_revenue
        description: Neither cancelled nor fraudulent.
      - name: revenue_cents
        description: Goods less discount.
      - name: total_cents
        description: What the customer is charged, shipping included.

  - name: mart_product_sales_daily
    description: Units, value and cost of each product's sales by day, before discounts.
    config:
      materialized: incremental
      incremental_strategy: replace_window
      meta:
        incrementality: {start_date: 2024-01-01, date_column: order_date}

  - name: mart_products
    description: The catalogue, with each product's sales to date.
    columns:
      - name: product_id
        data_tests: [unique]

  - name: mart_customers
    description: Present customers, with their orders to date. An erased customer leaves at the next run.
    config:
      meta:
        pii_policy: {has_pii: true, pii_fields: [email]}
    data_tests:
      - metadag.pii_fields_exist
      - metadag.owner_exists:
          arguments: {to: ref('teams')}

  - name: mart_customer_cohorts
    description: How many of each month's new customers have ordered once, and again.

unit_tests:
  - name: orders_are_enriched_with_items_and_region
    model: mart_orders
    given:
      - input: ref('stg_orders')
        format: csv
        rows: |
          order_id,country_code,status,is_fraudulent,discount_percent,shipping_cents,order_date
          1,DE,delivered,false,10,495,2024-01-10
          2,US,cancelled,false,0,0,2024-01-10
          3,US,paid,true,0,0,2024-01-10
      - input: ref('stg_order_items')
        format: csv
        rows: |
          order_id,quantity,goods_cents,cost_cents,order_date
          1,2,1998,1200,2024-01-10
          1,1,499,300,2024-01-10
          2,1,700,400,2024-01-10
          3,1,900,500,2024-01-10
      - input: ref('countries')
        rows:
          - {country_code: DE, region: Europe}
          - {country_code: US, region: North America}
    expect:
      format: csv
      rows: |
        order_id,region,counts_as_revenue,units,cost_cents,discount_cents,revenue_cents,total_cents
        1,Europe,true,3,1500,249,2248,2743
        2,North America,false,1,400,0,700,700
        3,North America,false,1,500,0,900,900
