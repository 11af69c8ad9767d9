name: scooters
profile: scooters
require-dbt-version: ">=1.10.5"

flags:
  send_anonymous_usage_stats: false
  require_generic_test_arguments_property: true

models:
  scooters:
    +meta:
      owner: analytics
