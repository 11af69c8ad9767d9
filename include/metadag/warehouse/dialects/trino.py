"""Trino."""

from metadag.warehouse.dialects.base import Dialect, double_quoted


class Trino(Dialect):
    def column(self, name: str) -> str:
        return double_quoted(name)

    def epoch(self, column: str, has_zone: bool) -> str:
        zoned = column if has_zone else f"with_timezone(cast({column} as timestamp(6)), 'UTC')"
        return f"to_unixtime({zoned})"
