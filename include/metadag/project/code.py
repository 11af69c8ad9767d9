"""What can be told from a model's Jinja without running it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
from jinja2 import nodes

_WINDOW = re.compile(
    r"""metadag_window|var\(\s*['"](start_date|days_max)['"]|\bmetadag\.(\w+_date_condition|window_)"""
)
_IF_INCREMENTAL = re.compile(r"\{%-?\s*if\s+is_incremental\(\)\s*-?%\}.*?\{%-?\s*(endif|else|elif)", re.DOTALL)
_COMMENT = re.compile(r"\{#.*?#\}|--[^\n]*|/\*.*?\*/", re.DOTALL)
_FROM_THIS = re.compile(r"\b(from|join)\s+\{\{-?\s*this\s*-?\}\}", re.IGNORECASE)
_OTHER_BLOCK = re.compile(r"\{%-?\s*(if\s+(?!is_incremental\(\)\s*-?%)|elif|else|for|macro|call|raw|set\s+\w+\s*-?%)")
_WRITE = r"\b(delete\s+from|update|insert\s+into|merge\s+into|truncate(\s+table)?)\s+(\{\{|['\"]\s*~|\S*\bNAME\b)"
_READ = re.compile(r"\b(?:ref|source)\s*\(")
_ACROSS_ROWS = re.compile(
    r"\)\s*over\b|\b(join|qualify|limit|distinct\s+on|exists)\b|[=<>]\s*\(\s*select\b", re.IGNORECASE
)
_ALIAS = re.compile(r"""\bas\s+["`]?(\w+)\b["`]?(?!\s*[()])""", re.IGNORECASE)
_WITHOUT_VARS = {"config", "target", "env_var", "this"}
_REACHES_VARS = re.compile(r"\b(var|context|builtins|dispatch|render|invocation_args_dict)\b|\bmetadag\.")
JINJA = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


class Code:
    """A node's SQL and hooks, with every macro that they call."""

    def __init__(self, raw: Mapping[str, Any], macros: Mapping[str, Any]) -> None:
        self.sql: str = raw.get("raw_code") or ""
        self._seed = raw["checksum"]["checksum"] if raw["resource_type"] == "seed" and "checksum" in raw else ""
        hooks = [hook for key in ("pre-hook", "post-hook") for hook in raw["config"].get(key) or ()]
        self._hooks = "\n".join(hook["sql"] if isinstance(hook, Mapping) else str(hook) for hook in hooks)
        unrendered = raw.get("unrendered_config") or {}
        self._settings = json.dumps([v for key, v in unrendered.items() if "hook" not in key]).replace("\\", "")
        self._all_macros = macros
        self._macros = reachable(raw.get("depends_on", {}).get("macros") or (), macros)
        self._name: str = raw.get("alias") or raw.get("name", "")
        self._own = f"macro.{raw.get('package_name')}."

    def digest(self, *settings: object) -> str:
        """A short hash of its SQL or seed file, the macros of its own package that it calls, and the settings.

        Indents and line breaks do not count, and neither does the text of its hooks.
        """
        own = [sql for id, sql in sorted(self._macros.items()) if id.startswith(self._own)]
        text = " ".join([self.sql, self._seed, *own, *(json.dumps(value, sort_keys=True) for value in settings)])
        return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12]

    def full_digest(self, project_vars: Mapping[str, Any], *settings: object) -> str:
        """As `digest`, but also of other packages' macros, and of the values of the vars that any of it names."""
        macros = [" ".join(sql.split()) for _, sql in sorted(self._macros.items())]
        names = re.findall(r"""\bvar\(\s*\\?['"](\w+)""", " ".join([self.sql, *macros, json.dumps(settings)]))
        scopes = [project_vars, *(scope for _, scope in sorted(project_vars.items()) if isinstance(scope, Mapping))]
        values = [[name, scope[name]] for name in sorted(set(names)) for scope in scopes if name in scope]
        return self.digest(macros, values, *settings)

    def reads_this(self) -> bool:
        """Whether its SQL is sure to select from its own table once that exists."""
        sql = _COMMENT.sub(" ", self.sql)
        return bool(_FROM_THIS.search(sql)) and not _OTHER_BLOCK.search(sql)

    def mixes_rows(self) -> bool:
        """Whether a row of its result may depend on other rows than the one that it is made from."""
        texts = [_COMMENT.sub(" ", text) for text in (self.sql, *self._macros.values())]
        return len(_READ.findall(texts[0])) > 1 or any(_ACROSS_ROWS.search(text) for text in texts)

    def aliases(self) -> frozenset[str]:
        """The names that it gives with `as`, in lower case."""
        return frozenset(name.lower() for name in _ALIAS.findall(_COMMENT.sub(" ", self.sql)))

    def hooks_write(self) -> bool:
        """Whether a hook, or a macro that one calls, may change rows of the node's table."""
        called = [id for id in self._macros if re.search(rf"\b{re.escape(id.rpartition('.')[2])}\s*\(", self._hooks)]
        texts = (self._hooks, *reachable(called, self._all_macros).values())
        return any(re.search(_WRITE.replace("NAME", re.escape(self._name)), text, re.IGNORECASE) for text in texts)

    def uses_window(self) -> bool:
        """Whether its SQL, hooks or macros read the batch's window, through a var or one of metadag's macros."""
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
        """Whether the arguments of a `config(...)` call, or a branch that it stands in, could read the window."""
        if not re.search(r"\bconfig\s*\(", self.sql):
            return False
        tree = JINJA.parse(self.sql)
        branches = [branch for branch in tree.find_all(nodes.If) if _calls(branch, "config")]
        deciding = [*_calls(tree, "config"), *(arm.test for branch in branches for arm in (branch, *branch.elif_))]
        own = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
        own |= {macro.name for macro in tree.find_all(nodes.Macro)}
        parts = nodes.List(deciding)
        other_vars = [call.node for call in _calls(parts, "var") if _names_other_var(call)]
        read = {name.name for name in parts.find_all(nodes.Name) if not any(name is var for var in other_vars)}
        return bool(read & own) or not all(self._ignores_vars(name) for name in read - _WITHOUT_VARS)

    def _ignores_vars(self, name: str) -> bool:
        """Whether it is a macro that cannot reach a var, itself or through others."""
        called = reachable([id for id in self._macros if id.endswith(f".{name}")], self._all_macros)
        return bool(called) and not any(_REACHES_VARS.search(sql) for sql in called.values())


def reachable(ids: Iterable[str], macros: Mapping[str, Any]) -> dict[str, str]:
    """The text of these macros and of those that they call, except dbt's own."""
    queue, found = list(ids), {}
    while queue:
        id = queue.pop()
        if id in macros and id not in found and not id.startswith("macro.dbt."):
            found[id] = macros[id]["macro_sql"]
            queue += macros[id]["depends_on"]["macros"]
    return found


def _calls(tree: nodes.Node, name: str) -> list[nodes.Call]:
    return [call for call in tree.find_all(nodes.Call) if getattr(call.node, "name", None) == name]


def _names_other_var(call: nodes.Call) -> bool:
    first = next(iter(call.args), None)
    return isinstance(first, nodes.Const) and first.value not in ("start_date", "days_max", "metadag_window")
