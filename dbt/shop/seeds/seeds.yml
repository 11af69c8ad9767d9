seeds:
  - name: countries
    description: The countries that the shop ships to.
    columns:
      - name: country_code
        data_tests: [unique]

  - name: channels
    description: The marketing channel of each traffic source.
    columns:
      - name: utm_source
        data_tests: [unique]

  - name: teams
    description: The teams that may own a model.
