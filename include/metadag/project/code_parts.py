"""What shapes a node's rows, part by part, and whether the same inputs are sure to give the same rows."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2

from metadag.caching import digest
from metadag.project.code import JINJA, Code, reachable

Raw = Mapping[str, Any]

_BLOCK = "\0"
"""Stands in SQL where Jinja stood."""
_SQL_TOKEN = re.compile(
    r"""('[^']*'|"[^"]*"|`[^`]*`|\$(\w*)\$.*?\$\2\$|--[^\n]*\0[^\n]*\n?)|((?:\s|--[^\n\0]*(?=\n|\Z)|/\*[^\0]*?\*/)+)""",
    re.DOTALL,
)
_NEEDS_NO_SPACE = "(),;=+"
_WINDOW_VARS = ("date", "start_date", "days_max")
_ONLY_STEERS = {
    *("meta", "tags", "docs", "group", "access", "enabled", "alias", "schema", "database", "materialized"),
    *("persist_docs", "grants", "indexes", "unlogged", "quoting", "contract", "packages", "static_analysis"),
    *("full_refresh", "on_schema_change", "on_configuration_change", "begin", "lookback", "concurrent_batches"),
    *("pre-hook", "post-hook", "freshness", "store_failures", "store_failures_as"),
}
_STEERING_META = {
    *("incrementality", "testing", "wait_for_tests", "schedule", "cosmos", "paused", "rebuild"),
    *("owner", "deprecated", "revisit_after", "pii_policy"),
}
_CLOCK = (
    r"current_(?:date|time\w*)|local_?time\w*|sys(?:date|timestamp)|run_started_at|invocation_id|modules\.datetime"
    r"|(?:now|getdate|today|\w+_timestamp(?=\(\))|timeofday|rand|random|\w*uuid\w*(?=\(\))|nextval|updated_at)\s*\("
)
_UNREPEATABLE = re.compile(
    rf"\b(?:{_CLOCK}|age\(|run_query|statement\(|get_relation|Relation\.create|tablesample|this\b)"
    r"|'(?:now|today|yesterday|tomorrow)'",
    re.IGNORECASE,
)
_NO_TABLE = re.compile(r"\bdistinct from\b|\b(extract|substring|trim|overlay)\([^()]*?\bfrom\b", re.IGNORECASE)
_TABLE = re.compile(
    r"""\b(?:from|join) (?!lateral\b)([\w"`.]++|\0\.)(?!\()|\0(?: as)?(?: \w+)?,(\w+\.\w+)""", re.IGNORECASE
)
_CTE = re.compile(r"""([\w"`]+)(?: |\([^()]*\))as(?: (?:not )?materialized)?\(""", re.IGNORECASE)


@dataclass(frozen=True)
class Surroundings:
    """What a project's code can read beside its own files."""

    vars: Raw = field(default_factory=dict)
    target: Raw = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    read_env: dict[str, str] = field(default_factory=dict)
    """Gets a digest of each environment variable that any code names."""


@lru_cache(maxsize=4096)
def _bare(text: str) -> tuple[str, str]:
    """The SQL and the Jinja of a template, without comments, needless space and calls of `config`."""
    sql, blocks, inside = "", list[list[str]](), False
    try:
        for _, kind, value in JINJA.lex(text):
            if kind in ("block_begin", "variable_begin"):
                blocks.append([kind[0]])
                inside = True
            elif kind in ("block_end", "variable_end"):
                inside = False
                sql += "" if blocks[-1][1:3] == ["config", "("] and blocks.pop() else _BLOCK
            elif inside and kind != "whitespace":
                blocks[-1].append(value)
            elif kind == "data":
                sql += value
    except jinja2.TemplateSyntaxError:
        return text, ""
    jinja = _joined(blocks)
    # Only the warehouse knows whether a backslash escapes a quote, and so where a comment begins.
    return sql if "\\'" in sql else _SQL_TOKEN.sub(_space, sql).strip(), jinja


def _joined(blocks: list[list[str]]) -> str:
    """A space stands only between two words."""
    tokens = (
        f" {token}" if (last[-1] + token[0]).isalnum() else token
        for block in blocks
        for last, token in zip(["-", *block], [*block, "\n"], strict=True)
    )
    return "".join(tokens)


def _space(found: re.Match[str]) -> str:
    neighbours = found.string[max(found.start() - 1, 0)] + found.string[found.end() : found.end() + 1]
    return found[1] or ("" if set(neighbours) & set(_NEEDS_NO_SPACE) else " ")


class CodeParts:
    """The code of one model, seed, snapshot or test."""

    def __init__(self, raw: Raw, manifest: Raw, surroundings: Surroundings, *settings: object) -> None:
        """`settings` are whatever else goes into its SQL."""
        self._raw, self._surroundings, self._name = raw, surroundings, raw["unique_id"].split(".", 2)[2]
        code, macros = Code(raw, manifest["macros"]), manifest["macros"]
        # A release of the adapter or of metadag changes no row, and neither does a hook that only grants or indexes.
        theirs = ("macro.metadag.", f"macro.dbt_{manifest['metadata'].get('adapter_type')}.")
        called = reachable(raw.get("depends_on", {}).get("macros") or (), macros)
        self._macros = {id: macros[id] for id in called if not id.startswith(theirs)}
        self._config = {key: value for key, value in raw["config"].items() if value and key not in _ONLY_STEERS}
        pre_hooks = raw["config"].get("pre-hook")
        self._hooks = [pre_hooks, code.hooks_write() and raw["config"].get("post-hook")]
        self._is_python, self._settings = raw.get("language") == "python", settings
        self._own = (code.sql, "") if self._is_python else _bare(code.sql)
        self._texts = [self._own, *(_bare(macro["macro_sql"]) for macro in self._macros.values())]
        others = json.dumps([self._config, self._hooks, settings], default=str).replace('\\"', '"')
        self._all = "\n".join([*(part for text in self._texts for part in text), others])

    def parts(self) -> dict[str, str]:
        """A digest of each part, mapped to what a person would call that part."""
        return {digest(content)[:12]: name for name, content in self._contents()}

    def _contents(self) -> Iterator[tuple[str, object]]:
        raw, around = self._raw, self._surroundings
        yield raw.get("original_file_path", self._name), [raw["unique_id"], self._own, self._seed()]
        parents = sorted(set(raw.get("depends_on", {}).get("nodes") or ()))
        yield (
            f"the config or refs of {self._name}",
            [raw["unique_id"], self._config, self._hooks, self._meta(), parents],
        )
        yield from (
            (macro.get("original_file_path", id), _bare(macro["macro_sql"])) for id, macro in self._macros.items()
        )
        scopes = [around.vars, *(scope for _, scope in sorted(around.vars.items()) if isinstance(scope, Mapping))]
        # A name that is computed could be any.
        is_computed = re.search(r"""\bvar\((?!\s*(['"])\w+\1\s*[,)])""", self._all)
        names = {name for scope in scopes for name in scope} if is_computed else _named("var", self._all)
        values = {name: [scope[name] for scope in scopes if name in scope] for name in names}
        for name, value in values.items():
            if value and name not in _WINDOW_VARS and not str(name).startswith("metadag_"):
                yield f"the var {name}", [name, value]
        for name in _named("env_var", self._all + str(values)):
            around.read_env[name] = digest(around.env.get(name))
            yield f"the environment variable {name}", [name, around.read_env[name]]
        for name in (
            set(re.findall(r"\btarget\.(\w+)", "\n".join(jinja for _, jinja in self._texts))) & around.target.keys()
        ):
            yield f"target.{name}", [name, around.target[name]]

    def _meta(self) -> object:
        meta = self._raw["config"].get("meta") or {}
        block = meta["incrementality"] if isinstance(meta.get("incrementality"), Mapping) else {}
        reach = [str(block.get(f"reads_days_{side}")) for side in ("before", "after")]
        own = {key: value for key, value in meta.items() if key not in _STEERING_META}
        is_read = re.search(r"\bmeta\b|meta_(get|require)|get_meta_value", "\n".join(jinja for _, jinja in self._texts))
        return [
            reach if "read_date_condition" in self._all else None,
            own if is_read else own.get("stages"),
            self._settings,
        ]

    def _seed(self) -> object:
        checksum = self._raw.get("checksum", {}) if self._raw["resource_type"] == "seed" else {}
        # dbt does not hash a seed of more than a megabyte.
        with suppress(OSError):
            if checksum.get("name") == "path":
                return digest(Path(self._raw["root_path"], self._raw["original_file_path"]).read_bytes())
        return checksum.get("checksum")

    def is_repeatable(self) -> bool:
        """Whether its code shows no clock, no chance, and no table that dbt does not know it to read."""
        if self._is_python or self._raw["resource_type"] == "snapshot" or any(self._hooks[1:]):
            return False
        sql = _NO_TABLE.sub(" ", "\n".join(sql for sql, _ in self._texts))
        tables = {(name or listed).lower() for name, listed in _TABLE.findall(sql)}
        return not _UNREPEATABLE.search(self._all) and tables <= {name.lower() for name in _CTE.findall(sql)}

    def clock_columns(self) -> list[str]:
        """The columns that its SQL plainly fills from the clock."""
        sql, jinja = self._own
        stamps = re.findall(rf"(?:select |,)(?:{_CLOCK})\)?(?:::\w+)? ?as (\w+)", sql, re.IGNORECASE)
        return stamps + (["updated_at"] if "metadag.updated_at(" in jinja else [])


def _named(function: str, text: str) -> set[str]:
    return set(re.findall(rf"""\b{function}\(\s*['"](\w+)""", text))
