"""Postgres advisory locks on the session's own connection. Other warehouses have none."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from metadag.errors import WarehouseError
from metadag.warehouse.session import Session

log = logging.getLogger("metadag")


@contextmanager
def locked(session: Session, exclusive: Iterable[str], shared: Iterable[str] = ()) -> Iterator[None]:
    """Everybody takes locks in name order, so nobody deadlocks. They end with the connection if a task is killed."""
    modes = dict.fromkeys(shared, "_shared") | dict.fromkeys(exclusive, "")
    with ExitStack() as held:
        for name in sorted(modes) if session.adapter == "postgres" else ():
            held.enter_context(_lock(session, name, modes[name]))
        yield


@contextmanager
def _lock(session: Session, name: str, mode: str) -> Iterator[None]:
    key = int.from_bytes(hashlib.sha256(f"metadag {name}".encode()).digest()[:8], signed=True)
    pause = 0.02
    # Polled, because a blocked query would hold off task timeouts and Ctrl-C.
    while not session.query(f"select pg_try_advisory_lock{mode}({key})")[0][0]:
        if pause < 1 <= pause * 2:
            log.info("Waiting for another run to finish with %s.", name)
        time.sleep(pause)
        pause = min(pause * 2, 1)
    try:
        yield
    finally:
        # If the connection is gone, so is the lock.
        with suppress(WarehouseError):
            session.query(f"select pg_advisory_unlock{mode}({key})")
