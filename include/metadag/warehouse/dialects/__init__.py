"""The SQL that differs between warehouses: one file for each."""

from metadag.warehouse.dialects.base import Dialect
from metadag.warehouse.dialects.duckdb import DuckDB
from metadag.warehouse.dialects.postgres import Postgres
from metadag.warehouse.dialects.spark import Spark
from metadag.warehouse.dialects.trino import Trino

__all__ = ["Dialect", "dialect_of"]

_BY_ADAPTER = {"postgres": Postgres, "duckdb": DuckDB, "trino": Trino, "spark": Spark, "databricks": Spark}


def dialect_of(adapter: str) -> Dialect:
    """The dialect for the type of a dbt adapter."""
    return _BY_ADAPTER.get(adapter, Dialect)()
