"""Postgres advisory locks on the session's own connection. Other warehouses have none."""

import hashlib
import logging
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from metadag.errors import WarehouseError
from metadag.warehouse.session import Session

log = logging.getLogger("metadag")


@contextmanager
def locked(
    session: Session, exclusive: Iterable[str], shared: Iterable[str] = (), joint: Mapping[str, str] = {}
) -> Iterator[None]:
    """`joint` maps names to a party: its members hold the name together, and keep readers and other parties out.

    Everybody takes locks in name order, so nobody deadlocks. They end with the connection if a task is killed.
    """
    parties = {**dict.fromkeys(shared, "the readers"), **joint, **dict.fromkeys(exclusive)}
    with ExitStack() as held:
        for name in sorted(parties) if session.adapter == "postgres" else ():
            held.enter_context(_lock(session, name, parties[name]))
        yield


def lock_number(text: str, bits: int = 63) -> int:
    return int.from_bytes(hashlib.sha256(f"metadag {text}".encode()).digest()[:8]) >> (64 - bits)


@contextmanager
def _lock(session: Session, name: str, party: str | None) -> Iterator[None]:
    calls = [f"({lock_number(name, 63)})"]
    if party:
        calls = [f"_shared{calls[0]}", f"_shared({lock_number(name, 31)}, {lock_number(party, 31)})"]
    release = f"select {', '.join(f'pg_advisory_unlock{call}' for call in calls)}"

    def take() -> bool:
        if not session.query(f"select pg_try_advisory_lock{calls[0]}")[0][0]:
            return False
        # Each raises its party's flag before it looks for another's, so of two rivals at least one sees the other.
        if party and session.query(
            f"select pg_advisory_lock{calls[1]}; select 1 from pg_locks join pg_database on database = pg_database.oid "
            f"where datname = current_database() and locktype = 'advisory' and objsubid = 2 "
            f"and classid = {lock_number(name, 31)} and objid <> {lock_number(party, 31)}"
        ):
            session.query(release)
            return False
        return True

    pause = 0.02
    # Polled, because a blocked query would hold off task timeouts and Ctrl-C.
    while not take():
        if pause < 1 <= pause * 2:
            log.info("Waiting for another run to finish with %s.", name)
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, 1)
    try:
        yield
    finally:
        # If the connection is gone, so is the lock.
        with suppress(WarehouseError):
            session.query(release)
