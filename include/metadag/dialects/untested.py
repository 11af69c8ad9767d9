"""Warehouses that no test runs on. Only what keeps `check` from passing an unsafe model is known of them."""

from metadag.dialects.base import Dialect


class MergesByDefault(Dialect):
    """Snowflake and BigQuery."""

    def default_strategy(self, has_key: bool) -> str:
        return "merge"


class Spark(Dialect):
    """Apache Spark."""

    text_type = "string"

    def default_strategy(self, has_key: bool) -> str:
        return "append"


class Databricks(MergesByDefault):
    """Databricks."""

    text_type = "string"


class Athena(Dialect):
    """Amazon Athena."""

    def default_strategy(self, has_key: bool) -> str:
        return "insert_overwrite"
