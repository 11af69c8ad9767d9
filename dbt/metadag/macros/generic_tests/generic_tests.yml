version: 2

macros:
  - name: test_unique_key_meta
    description: >
      Returns each key that occurs more than once; NULL parts are equal. Under the factory, the window's keys are
      compared with the whole table unless the key includes the date column.
    arguments:
      - &model
        name: model
        type: relation
        description: The tested model, seed, snapshot or source. dbt passes it.
      - name: unique_key
        type: optional[any]
        description: A column or a list of columns. Defaults to `meta.unique_key`, then to the `unique_key` config.
      - &column_name
        name: column_name
        type: optional[str]
        description: The column that the test is listed under, if any. dbt passes it.

  - name: test_row_conditions
    description: >
      Returns each row for which a condition is false or NULL, with `failed_condition` and `failed_table`.
    arguments:
      - *model
      - name: conditions
        type: optional[dict[str, str]]
        description: Names mapped to SQL predicates. Defaults to `meta.testing.row_conditions`.

  - name: test_data_freshness
    description: >
      Fails when the table is empty or its newest row is older than `max_delay` units. Each argument defaults to
      the key of the same name in `meta.testing.data_freshness`.
    arguments:
      - *model
      - name: column
        type: optional[str]
        description: A date or timestamp column. Defaults to the model's date column.
      - name: unit
        type: optional[str]
        description: "`second`, `minute`, `hour` or `day` (the default)."
      - name: max_delay
        type: optional[int]
        description: How many units old the newest row may be. Required here or in meta.
      - name: timezone
        type: optional[str]
        description: The zone of a column that has none. Defaults to the model's zone.
      - *column_name

  - name: test_owner_exists
    description: Fails when `meta.owner` is not set, or names someone who is not in the table of owners.
    arguments:
      - *model
      - name: to
        type: relation
        description: The table of owners, as a `ref()` or `source()`.
      - name: field
        type: optional[str]
        description: Its column of names. Defaults to `owner`.

  - name: test_pii_fields_exist
    description: Returns each listed PII field that is not a column. Also fails when `has_pii` is true with no fields.
    arguments:
      - *model
      - name: pii_fields
        type: optional[list[str]]
        description: Column names. Defaults to `meta.pii_policy.pii_fields`.

  - &default {name: default__test_unique_key_meta, description: The implementation for every warehouse., docs: {show: false}}
  - {<<: *default, name: default__test_row_conditions}
  - {<<: *default, name: default__test_data_freshness}
  - {<<: *default, name: default__test_owner_exists}
  - {<<: *default, name: default__test_pii_fields_exist}
  - {<<: *default, name: _key_parts, description: "The parts of a node's key, each with its SQL and its output name."}
