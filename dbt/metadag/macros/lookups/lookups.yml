version: 2

macros:
  - name: get_meta_value
    description: A value from a node's meta.
    arguments:
      - name: model
        type: any
        description: The node, as `this`, `model`, a `ref()` or a `source()`.
      - name: meta_key
        type: str
        description: The key. Dots reach into mappings, as in `pii_policy.has_pii`.
      - name: def_value
        type: optional[any]
        description: Returned when the key is absent or blank, at parse time and in unit tests.

  - name: select_first_value
    description: Runs a query at compile time and returns the first column of its first row.
    arguments:
      - name: query
        type: str
        description: A select statement.
      - name: def_value
        type: optional[any]
        description: Returned for no rows or NULL, at parse time and in unit tests.

  - name: updated_at
    description: A select-list column named `updated_at` that holds the time of the load.

  - &default {name: default__get_meta_value, description: The implementation for every warehouse., docs: {show: false}}
  - {<<: *default, name: default__select_first_value}
  - {<<: *default, name: default__updated_at}
