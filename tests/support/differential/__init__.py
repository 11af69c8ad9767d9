"""Random projects and histories on real Postgres, held against plain dbt."""
