seeds:
  - name: event_types
    description: The name of each kind of event.
    columns:
      - name: type_id
        data_tests: [unique, not_null]
