"""What can be told from a model's Jinja without running it."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import jinja2

_WINDOW = re.compile(
    r"""metadag_window|var\(\s*['"](start_date|days_max)['"]|\bmetadag\.(\w+_date_condition|window_)"""
)
_IF_INCREMENTAL = re.compile(r"\{%-?\s*if\s+is_incremental\(\)\s*-?%\}.*?\{%-?\s*(endif|else|elif)", re.DOTALL)
_JINJA = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


class Code:
    """A node's SQL and hooks, with every macro that they call."""

    def __init__(self, raw: Mapping[str, Any], macros: Mapping[str, Any]) -> None:
        self.sql: str = raw.get("raw_code") or ""
        self._seed = raw["checksum"]["checksum"] if raw["resource_type"] == "seed" and "checksum" in raw else ""
        self._hooks = str([raw["config"].get("pre-hook"), raw["config"].get("post-hook")]).replace("\\", "")
        unrendered = raw.get("unrendered_config") or {}
        self._settings = json.dumps([v for key, v in unrendered.items() if "hook" not in key]).replace("\\", "")
        self._macros: dict[str, str] = {}
        self._own = f"macro.{raw.get('package_name')}."
        queue = list(raw.get("depends_on", {}).get("macros") or ())
        while queue:
            id = queue.pop()
            if id in macros and id not in self._macros and not id.startswith("macro.dbt."):
                self._macros[id] = macros[id]["macro_sql"]
                queue += macros[id]["depends_on"]["macros"]

    def digest(self, *settings: object) -> str:
        own = [sql for id, sql in sorted(self._macros.items()) if id.startswith(self._own)]
        text = " ".join([self.sql, self._seed, *own, *(json.dumps(value, sort_keys=True) for value in settings)])
        return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12]

    def uses_window(self) -> bool:
        return any(_WINDOW.search(text) for text in (self.sql, self._hooks, *self._macros.values()))

    def skips_window_at_first(self) -> bool:
        """Whether its SQL reads the window only under `is_incremental()`."""
        rest = _IF_INCREMENTAL.sub("", self.sql)
        return bool(_WINDOW.search(self.sql)) and not _WINDOW.search(rest)

    def parses_window(self) -> bool:
        """Whether its config could depend on the window, so that a parse made without the window is wrong for it."""
        if _WINDOW.search(self._settings):
            return True
        in_macros = any(re.search(r"(?<![\w.])config\s*\(|set_sql_header", sql) for sql in self._macros.values())
        return self.uses_window() and (in_macros or "set_sql_header" in self.sql or self._computes_config())

    def _computes_config(self) -> bool:
        """Whether a `config(...)` call has a computed argument, or stands in a branch."""
        if not re.search(r"\bconfig\s*\(", self.sql):
            return False
        nodes = jinja2.nodes

        def calls(tree: jinja2.nodes.Node) -> list[jinja2.nodes.Call]:
            return [call for call in tree.find_all(nodes.Call) if getattr(call.node, "name", None) == "config"]

        tree = _JINJA.parse(self.sql)
        computed = any(name is not call.node for call in calls(tree) for name in call.find_all(nodes.Name))
        return computed or any(calls(branch) for branch in tree.find_all(nodes.If))
