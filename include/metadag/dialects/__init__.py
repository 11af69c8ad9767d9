"""What differs between warehouses: one file for each. dbt's own venv imports this too, so it needs no library."""

from metadag.dialects import untested
from metadag.dialects.base import Dialect
from metadag.dialects.duckdb import DuckDB
from metadag.dialects.postgres import Postgres
from metadag.dialects.trino import Trino

__all__ = ["ADAPTERS", "Dialect", "dialect_of"]

ADAPTERS: dict[str | None, type[Dialect]] = {
    "postgres": Postgres,
    "duckdb": DuckDB,
    "trino": Trino,
    "athena": untested.Athena,
    "bigquery": untested.MergesByDefault,
    "databricks": untested.Databricks,
    "snowflake": untested.MergesByDefault,
    "spark": untested.Spark,
}


def dialect_of(adapter: str | None) -> Dialect:
    """The dialect for the type of a dbt adapter."""
    return ADAPTERS.get(adapter, Dialect)()
