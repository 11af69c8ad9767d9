"""Locks on the session's own connection, on warehouses that have them."""

import logging
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from metadag.errors import WarehouseError
from metadag.warehouse.session import Session

log = logging.getLogger("metadag")

SCHEMAS = "the schemas"
"""The lock for creating a schema or the ledger, which the tasks of one run take in turn."""


@contextmanager
def locked(
    session: Session, exclusive: Iterable[str], shared: Iterable[str] = (), joint: Mapping[str, str] = {}
) -> Iterator[None]:
    """`joint` maps names to a party: its members hold the name together, and keep readers and other parties out.

    All of the names are taken or none, so nobody deadlocks. They end with the connection if a task is killed.
    """
    parties = {**dict.fromkeys(shared, "the readers"), **joint, **dict.fromkeys(exclusive)}
    pause, dialect = 0.02, session.dialect
    # Polled, so that a task which waits can say so.
    while busy := dialect.try_locks(session.query, parties):
        if pause < 1 <= pause * 2 and busy != SCHEMAS:
            log.warning("Waiting for another run to finish with %s.", busy)
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, 1)
    try:
        yield
    finally:
        # If the connection is gone, so are the locks.
        with suppress(WarehouseError):
            dialect.unlock(session.query, parties)
