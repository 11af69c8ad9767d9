"""A template's SQL and Jinja, without what cannot change a row: comments, needless space and calls of `config`."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import jinja2

from metadag.project.code import JINJA

BLOCK, RELATION = "\0", "\1"
"""What stands in the SQL where Jinja stood: any, or an expression that calls `ref` or `source`."""
QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`|\$(?P<tag>\w*+)\$.*?\$(?P=tag)\$"""
COMMENT = r"--[^\n]*+\n?|/\*.*?\*/"
_PLAIN_COMMENT = r"--[^\n\x00\x01]*+(?=\n|\Z)|/\*(?:(?!\*/)[^\x00\x01])*+\*/"
# A comment with Jinja in it stays, since that may end it.
_TOKEN = re.compile(rf"(?P<space>(?:\s|{_PLAIN_COMMENT})++)|{QUOTED}|{COMMENT}", re.DOTALL)
_NEEDS_NO_SPACE = frozenset("(),;=+")


class Template(NamedTuple):
    """The two languages of a model or macro, apart."""

    sql: str
    jinja: str
    """A line for each block."""


@lru_cache(maxsize=4096)
def split(text: str) -> Template:
    """Text that is no Jinja is left as it is."""
    sql, blocks, inside = [], list[list[str]](), False
    try:
        for _, kind, value in JINJA.lex(text):
            if kind in ("block_begin", "variable_begin"):
                blocks.append(["%" if kind == "block_begin" else "{"])
                inside = True
            elif kind in ("block_end", "variable_end"):
                inside = False
                if blocks[-1][1:3] == ["config", "("]:
                    blocks.pop()
                else:
                    sql.append(RELATION if blocks[-1][0] == "{" and {"ref", "source"} & {*blocks[-1]} else BLOCK)
            elif inside and kind != "whitespace":
                blocks[-1].append(value)
            elif kind == "data":
                sql.append(value)
    except jinja2.TemplateSyntaxError:
        return Template(text, "")
    whole = "".join(sql)
    # Only the warehouse knows whether a backslash escapes a quote, and so where a comment begins.
    return Template(
        whole if "\\'" in whole else _TOKEN.sub(_without_space, whole).strip(), "\n".join(map(_joined, blocks))
    )


def _joined(tokens: list[str]) -> str:
    """With a space only between two words."""
    return "".join(
        f" {token}" if (last[-1] + token[0]).isalnum() else token for last, token in pairwise(["-", *tokens])
    )


def _without_space(found: re.Match[str]) -> str:
    if not found["space"]:
        return found[0]
    neighbours = found.string[max(found.start() - 1, 0)] + found.string[found.end() : found.end() + 1]
    return " " if _NEEDS_NO_SPACE.isdisjoint(neighbours) else ""
