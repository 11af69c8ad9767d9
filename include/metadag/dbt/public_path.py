"""Invoking dbt as its documentation says: each invocation parses, and then runs as it does on the command line."""

import json
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dbt.cli.main import dbtRunner

Vars = Mapping[str, Any]
_QUIET = ("--log-level=none", "--log-level-file=none", "--no-use-colors", "--no-send-anonymous-usage-stats")
READ_EVENTS = ("NodeCompiling", "NodeExecuting", "SQLQuery")
"""The only events of dbt's debug level that `on_event` has a use for."""
_NO_VARS: Vars = {}
_PARTIAL_PARSE = "target/partial_parse.msgpack"


class PublicPath:
    """The base of the fast path, and what stands in for it where that does not fit the installed dbt."""

    def __init__(self, options: Mapping[str, str | None], vars: Vars, on_event: Callable[[Any], None]) -> None:
        """`options` are the folders, the profile and the target."""
        self._options = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
        self._vars, self._on_event = vars, on_event
        self._process_id = os.getpid()

    def load(self, folder: Path, only_for: str | None) -> str:
        """Parses, and returns a text that differs whenever the result may.

        `folder` is kept between processes. `only_for` names the run, where partial parsing is off.
        """
        self.parse(folder, only_for)
        self._json = (folder / "target/manifest.json").read_bytes()
        self._partial = (folder / _PARTIAL_PARSE).read_bytes()
        return uuid.uuid4().hex

    def parse(self, folder: Path, only_for: str | None) -> Any:
        """Leaves manifest.json in the folder's `target/`, and returns the manifest."""
        return self.call(["parse", "--write-json", "--no-partial-parse" if only_for else "--partial-parse"], folder)

    def manifest_json(self) -> bytes:
        """The content of manifest.json."""
        return self._json

    def manifest(self, ids: list[str] | None) -> Any:
        """One that has these nodes, or for None all. Always a fresh one, since dbt compiles into it."""
        with tempfile.TemporaryDirectory(prefix="metadag-") as scratch:
            Path(scratch, "target").mkdir()
            Path(scratch, _PARTIAL_PARSE).write_bytes(self._partial)
            return self.call(["parse", "--no-write-json", "--partial-parse"], Path(scratch))

    def run(self, command: list[str], scratch: Path, vars: Vars, manifest: Any) -> list[Any]:
        """Runs a command that builds or tests nodes, and returns their results."""
        return list(self.call(command, scratch, vars, manifest, [self._on_event]).results)

    def call(
        self, command: list[str], scratch: Path, vars: Vars = _NO_VARS, manifest: Any = None, callbacks: Any = ()
    ) -> Any:
        """The result of any command. `vars` add to the project's."""
        paths = [f"--log-path={scratch}/logs", *([] if command == ["deps"] else [f"--target-path={scratch}/target"])]
        flags = [*self._options, *_QUIET, *paths, "--vars", json.dumps({**self._vars, **vars}, default=str)]
        # The static parser keeps a pool of threads. A fork has none of them, and would wait for them for ever.
        flags += ["--no-static-parser"] if os.getpid() != self._process_id else []
        outcome = dbtRunner(manifest, list(callbacks)).invoke([*command, *flags])
        if outcome.exception:
            raise outcome.exception
        return outcome.result

    def disconnect(self) -> None:
        """Closes whatever connections were kept between invocations."""

    def close(self) -> None:
        """Leaves dbt as it was found."""
