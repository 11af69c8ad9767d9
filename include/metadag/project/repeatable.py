"""Telling from its text whether code gives the same rows whenever the nodes that it refs have the same."""

import re
from dataclasses import dataclass

from metadag.project.templates import BLOCK, COMMENT, QUOTED, RELATION

CLOCK = (
    r"current_(?:date|time\w*)|local_?time\w*|sys(?:date|timestamp)|run_started_at|invocation_id|modules\.datetime"
    r"|(?:now|getdate|today|\w+_timestamp(?=\(\))|timeofday|rand|random|\w*uuid\w*(?=\(\))|nextval|updated_at)\s*\("
)
_UNREPEATABLE = re.compile(
    rf"\b(?:{CLOCK}|age\(|run_query|statement\(|get_relation|Relation\.create|(?:table|using\s+)sample|this\b)"
    r"""|'(?:now|today|yesterday|tomorrow)'|\benv_var\((?!\s*(['"])\w+\1\s*[,)])""",
    re.IGNORECASE,
)
_TOKEN = re.compile(rf"{COMMENT}|{QUOTED}|\w+|\S", re.DOTALL)
_MAKES_ROWS = re.compile(r"unnest|generate_series|range|flatten|jsonb?_\w+|regexp_\w+|string_to_table")
_ENDS_FROM = {"where", "group", "having", "order", "limit", "window", "qualify", "union", "except", "intersect"}
_BEGINS_QUERY = {"select", "with", "values"}


def names_nothing_that_changes(text: str) -> bool:
    """Whether it names no clock, no chance, and no way for Jinja to look at the warehouse."""
    return not _UNREPEATABLE.search(text)


@dataclass
class _Brackets:
    """What is known within one pair."""

    defines: str = ""
    """The name of the CTE that it holds."""
    is_query: bool = False
    is_in_from: bool = False


def reads_only_refs(sql: str, is_macro: bool = False) -> bool:
    """Whether it selects only from refs, sources, subqueries and CTEs. A macro may also be given a relation."""
    tokens = [found[0].lower() for found in _TOKEN.finditer(sql) if not found[0].startswith(("--", "/*"))]
    stack, known, is_item, named = [_Brackets()], {RELATION, *_BEGINS_QUERY, *([BLOCK] if is_macro else ())}, False, ""
    for last, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        here = stack[-1]
        if is_item and token not in ("(", "lateral"):
            if following == "." or not (token in known or (following == "(" and _MAKES_ROWS.fullmatch(token))):
                return False
            is_item = False
        if token == "(":
            stack.append(_Brackets(named if last in ("as", "materialized") else "", is_in_from=is_item))
            known |= {named} if stack[-1].defines and "recursive" in tokens else set()
        elif token == ")" and len(stack) > 1:
            known.add(stack.pop().defines)
        elif token in _BEGINS_QUERY or token in _ENDS_FROM:
            here.is_query, here.is_in_from = here.is_query or token in _BEGINS_QUERY, False
        elif token == "join" or (
            token == "from" and last != "distinct" and (here.is_query or len(stack) == 1 or last == "(")
        ):
            is_item = here.is_in_from = True
        elif token == "," and here.is_in_from:
            is_item = True
        named = token if following == "as" and token != ")" else named
    return True
