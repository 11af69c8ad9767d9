"""Invoking dbt with a saved parse and the shortcuts. Importing this fails if they do not fit the installed dbt."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from metadag.caching import digest
from metadag.dbt.private import shortcuts
from metadag.dbt.private.kept_connections import KeptConnections
from metadag.dbt.private.repeating import Repeater
from metadag.dbt.private.saved_parse import SavedParse, environment, inputs_of_parse
from metadag.dbt.public_path import PublicPath, Vars


class FastPath(PublicPath):
    """Gives the results of the public path, without doing again what a process or a machine has done before."""

    def __init__(
        self, options: Mapping[str, str | None], vars: Vars, on_event: Callable[[Any], None], config: Any
    ) -> None:
        def watch(event: Any) -> None:
            if event.info.name == "SQLQuery":
                self._connections.notice(event.data.sql)
            on_event(event)

        super().__init__(options, vars, watch)
        self._config = config
        self._packages: dict[Any, Any] = {}
        self._undo = ExitStack()
        self._connections = KeptConnections(config)
        self._repeater = Repeater(config, watch)

    def load(self, folder: Path, only_for: str | None) -> str:
        """Reuses the saved parse only if nothing that dbt read for it has changed. Returns a digest of all that."""
        path, inputs = folder / "parse.sqlite", [*inputs_of_parse(self._config), self._vars, only_for]
        self._undo.enter_context(shortcuts.for_any_command(folder / "jinja"))
        stamp = SavedParse.stamp_of(path)
        if not stamp or stamp["digest"] != digest(inputs, environment(stamp["environment"])):
            manifest = self.parse(folder, only_for)
            names = sorted(manifest.env_vars)
            stamp = {"digest": digest(inputs, environment(names)), "environment": names}
            SavedParse.write(path, manifest, stamp, (folder / "target" / "manifest.json").read_bytes())
        self._saved = SavedParse(path)
        self._undo.callback(self._saved.close)
        return str(stamp["digest"])

    def manifest_json(self) -> bytes:
        return bytes(self._saved.get("json"))

    def manifest(self, ids: list[str] | None) -> Any:
        return self._saved.manifest(ids)

    def run(self, command: list[str], scratch: Path, vars: Vars, manifest: Any) -> list[Any]:
        with shortcuts.for_nodes(self._config, command[0], self._packages), self._connections.in_use():
            if self._repeater.can_repeat(command):
                return self._repeater.repeat(command, scratch, {**self._vars, **vars}, manifest)
            with self._repeater.noting(command):
                return super().run(command, scratch, vars, manifest)

    def disconnect(self) -> None:
        self._connections.close()

    def close(self) -> None:
        self._undo.close()
