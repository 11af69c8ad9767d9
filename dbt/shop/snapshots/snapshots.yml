snapshots:
  - name: customers_snapshot
    description: Every version of each customer, without the address, which must not outlive an erasure.
    relation: ref('int_customer_profiles')
    config:
      unique_key: customer_id
      strategy: timestamp
      updated_at: updated_at
      hard_deletes: invalidate
      dbt_valid_to_current: "cast('9999-12-31' as timestamp)"

  - name: products_snapshot
    description: Every version of each product. The catalogue has no reliable change time, so columns are compared.
    relation: ref('stg_products')
    config:
      unique_key: product_id
      strategy: check
      check_cols: [category, price_cents]
      hard_deletes: invalidate
