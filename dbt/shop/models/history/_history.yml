# No mart reads these. A snapshot knows only what it has seen, so it cannot be rebuilt from the sources.
models:
  - name: customer_history
    description: Each customer's tiers over time. An erased customer has no current row.
    columns:
      - name: customer_id
        data_tests:
          - unique:
              config: {where: is_current}

  - name: product_price_history
    description: Each product's prices over time, dated by the run that first saw them.
    columns:
      - name: product_id
        data_tests:
          - unique:
              config: {where: is_current}
