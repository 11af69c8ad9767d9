shop:
  target: postgres
  outputs:
    postgres:
      type: postgres
      host: "{{ env_var('METADAG_PG_HOST', '127.0.0.1') }}"
      port: "{{ env_var('METADAG_PG_PORT', '5432') | as_number }}"
      user: "{{ env_var('METADAG_PG_USER', 'postgres') }}"
      password: "{{ env_var('DBT_ENV_SECRET_PG_PASSWORD', '') }}"
      dbname: "{{ env_var('METADAG_PG_DATABASE', 'postgres') }}"
      schema: shop
      threads: 1
    duckdb:
      type: duckdb
      # DuckDB names its catalog after the file, and that name must differ from the schema's.
      path: "{{ env_var('METADAG_DUCKDB_PATH', 'metadag.duckdb') }}"
      schema: shop
      threads: 1
