"""Using dbt's connections for more than one invocation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dbt.adapters.base.connections import BaseConnectionManager
from dbt.adapters.factory import FACTORY

from metadag.dbt.private import expect, replaced
from metadag.dialects import dialect_of

expect(BaseConnectionManager.open, "connection")
expect(BaseConnectionManager._close_handle, "connection")


class KeptConnections:
    """dbt's connections, reset and used again by later invocations where the dialect can do that."""

    def __init__(self, config: Any) -> None:
        self._type, self._dialect = config.credentials.type, dialect_of(config.credentials.type)
        # dbt sets a role only when it connects, and a reset would undo that.
        self._may_keep = not getattr(config.credentials, "role", None)
        self._idle: list[Any] = []

    def notice(self, sql: str) -> None:
        """Is told of each statement of dbt's. After one that a reset cannot undo, no connection is kept any more."""
        self._may_keep &= not self._dialect.outlasts_reset(sql)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the length of one invocation."""
        manager = FACTORY.get_adapter_class_by_name(self._type).ConnectionManager
        open, close = manager.open, manager._close_handle

        def reopen(connection: Any) -> Any:
            while connection.state != "open" and (handle := self._take()):
                # The server may have ended it meanwhile.
                if self._dialect.reset(handle):
                    connection.handle, connection.state = handle, "open"
            return open(connection)

        def keep(connection: Any) -> None:
            if self._may_keep and self._dialect.reset(connection.handle):
                self._idle.append(connection.handle)
            else:
                close(connection)

        with replaced(manager, "open", staticmethod(reopen)), replaced(manager, "_close_handle", staticmethod(keep)):
            yield

    def _take(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        """Ends those that are kept."""
        while handle := self._take():
            handle.close()
