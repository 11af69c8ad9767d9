"""Spark and Databricks. They are not tested."""

from metadag.warehouse.dialects.base import Dialect


class Spark(Dialect):
    text_type = "string"
