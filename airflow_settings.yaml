# Read by `astro dev start` only. On a deployment, create the same connection and pool yourself.
airflow:
  connections:
    # The Postgres container that the Astro CLI starts for Airflow, with the CLI's default login.
    - conn_id: warehouse
      conn_type: postgres
      conn_host: postgres
      conn_port: 5432
      conn_schema: postgres
      conn_login: postgres
      conn_password: postgres
  pools:
    - pool_name: warehouse
      pool_slot: 4
      pool_description: The dbt tasks that may use the warehouse at once
  variables: []
