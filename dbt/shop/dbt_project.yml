name: shop
profile: shop
require-dbt-version: ">=1.10.5"

flags:
  send_anonymous_usage_stats: false
  require_generic_test_arguments_property: true

models:
  shop:
    +meta:
      owner: data_platform
    staging:
      +materialized: view
    history:
      +materialized: view
    marts:
      +materialized: table
      sales:
        +meta:
          owner: sales
      finance:
        +meta:
          owner: finance
      marketing:
        +meta:
          owner: marketing
      operations:
        +meta:
          owner: operations
