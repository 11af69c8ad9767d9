"""PostgreSQL."""

from metadag.warehouse.dialects.base import Dialect, double_quoted


class Postgres(Dialect):
    has_transactions = True
    # The connection holds our locks, and is idle for as long as dbt works. Older servers lack the setting.
    session_setup = "select set_config(name, '0', false) from pg_settings where name = 'idle_session_timeout'"
    next_transaction = "select txid_snapshot_xmax(txid_current_snapshot()) % 4294967296"

    def column(self, name: str) -> str:
        return double_quoted(name)

    def epoch(self, column: str, has_zone: bool) -> str:
        # `extract` gives a numeric, which is several times slower.
        return f"date_part('epoch', {column})"

    def comparable(self, column: str) -> str:
        # json and some other types have no equality.
        return f"cast({column} as text)"

    def written_since(self, transaction: str) -> str:
        return f"age(xmin) <= age(cast('{transaction}' as xid))"

    def lock_until_commit(self, number: int) -> str:
        return f"select pg_advisory_xact_lock({number})"
