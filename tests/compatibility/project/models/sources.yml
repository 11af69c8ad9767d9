sources:
  - name: raw
    tables:
      - name: events
      - name: clicks
        config:
          meta:
            incrementality: {date_column: clicked_at, loaded_at_column: loaded_at}
