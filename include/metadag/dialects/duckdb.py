"""DuckDB."""

from metadag.dialects.base import Dialect, double_quoted


class DuckDB(Dialect):
    """A database in a file."""

    has_transactions = True
    is_embedded = True
    row_checksum = "sum(hash(checked))"
    filters_microbatches = True

    def column(self, name: str) -> str:
        return double_quoted(name)

    def epoch(self, column: str, has_zone: bool) -> str:
        return f"epoch({column})"
