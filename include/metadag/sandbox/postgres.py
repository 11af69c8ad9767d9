"""A throwaway Postgres server on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from metadag.errors import WarehouseError


def find_binaries() -> Path | None:
    """The folder that holds `initdb` and `pg_ctl`. Debian keeps it off PATH."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).resolve().parent
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return found[-1].parent if found else None


def free_port() -> int:
    """A TCP port on loopback that is unused just now. Nothing reserves it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Postgres:
    """A private server: the folder of its programs, the folder of its data and log, and how to log in."""

    binaries: Path
    home: Path
    port: int
    password: str
    host: str = "127.0.0.1"
    user: str = "metadag"

    def environment(self, database: str) -> dict[str, str]:
        """The variables that the examples' profiles read."""
        return {
            "METADAG_PG_HOST": self.host,
            "METADAG_PG_PORT": str(self.port),
            "METADAG_PG_USER": self.user,
            "METADAG_PG_DATABASE": database,
            "DBT_ENV_SECRET_PG_PASSWORD": self.password,
        }

    def start(self) -> None:
        """Starts the server, and waits until it takes connections."""
        options = f"-p {self.port} -c listen_addresses={self.host} -c unix_socket_directories='' -c fsync=off"
        self.call("pg_ctl", "start", "-w", "-D", "data", "-l", "server.log", "-o", options)

    def stop(self) -> None:
        """Stops at once, as a crash would."""
        self.call("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def call(self, program: str, *arguments: str) -> None:
        """Runs one of Postgres's programs in the server's folder. Raises WarehouseError if it fails."""
        done = subprocess.run(
            [self.binaries / program, *arguments], cwd=self.home, user=_account(), capture_output=True, text=True
        )
        if done.returncode:
            raise WarehouseError(f"The private Postgres failed in {program}: {done.stderr.strip()}")


def _account() -> str | None:
    """Postgres refuses to run as root."""
    return "nobody" if os.geteuid() == 0 else None


@contextmanager
def private_postgres(binaries: Path) -> Iterator[Postgres]:
    """Runs a new server in a temporary folder. When the block ends, it is stopped and its data deleted."""
    with tempfile.TemporaryDirectory(prefix="metadag-postgres-") as folder:
        server = Postgres(binaries, Path(folder), free_port(), secrets.token_hex(12))
        (server.home / "password").write_text(server.password)
        if account := _account():
            for path in (server.home, server.home / "password"):
                shutil.chown(path, account)
        login = ("-U", server.user, "--pwfile=password", "--auth=scram-sha-256")
        server.call("initdb", "-D", "data", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.stop()
