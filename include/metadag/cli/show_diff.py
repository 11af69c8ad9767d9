"""What `metadag diff` prints."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from metadag.cli.show import console, label, print_table, printable, table

Quote = Callable[[object], str]
"""Makes a user's name or value safe to print."""

_COUNTS = ("added", "removed", "changed")
_MOST_DAYS_IN_MARKDOWN = 31
_LONGEST_MARKDOWN = 60_000
"""GitHub takes a comment of 65,536 characters."""


def terminal(report: dict[str, Any]) -> None:
    """A table of the days that differ for each model, with examples."""
    out = console()
    for model in report["models"]:
        days = [its for its in report["days"] if its["model"] == model["model"]]
        out.print(_headline(model, days, _plain), style="bold", soft_wrap=True)
        if days:
            rows = table("Day", *map(str.title, _COUNTS), "Columns")
            for day in days:
                rows.add_row(*_cells(day), _columns([day], _plain))
            print_table(rows)
        for line in _details(model, _plain):
            out.print(f"  {line}", soft_wrap=True)
    for line in _rest(report, _plain):
        out.print(line, soft_wrap=True)


def markdown(report: dict[str, Any]) -> None:
    """The same, short enough for a comment. Names and values stand in code spans, and never in a table."""
    sections, length = ["### metadag diff"], 0
    for index, model in enumerate(report["models"]):
        days = [its for its in report["days"] if its["model"] == model["model"]]
        parts = [_headline(model, days, _code)]
        if days:
            rows = [
                ["Day", *map(str.title, _COUNTS)],
                ["---", "--:", "--:", "--:"],
                *map(_cells, days[:_MOST_DAYS_IN_MARKDOWN]),
            ]
            rows += (
                [[f"and {len(days) - _MOST_DAYS_IN_MARKDOWN} more", "", "", ""]]
                if days[_MOST_DAYS_IN_MARKDOWN:]
                else []
            )
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        lines = [
            *([f"Columns that differ: {names}."] if (names := _columns(days, _code)) else []),
            *_details(model, _code),
        ]
        section = "\n\n".join(filter(None, [*parts, "\n".join(f"- {line}" for line in lines)]))
        if (length := length + len(section)) > _LONGEST_MARKDOWN:
            sections.append(f"And {len(report['models']) - index} more model(s), for which there is no room.")
            break
        sections.append(section)
    print("\n\n".join([*sections, *_rest(report, _code)]))


def _plain(value: object) -> str:
    return "null" if value is None else printable(str(value)) or "''"


def _code(value: object) -> str:
    text = _plain(value)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _headline(model: dict[str, Any], days: list[dict[str, Any]], quote: Quote) -> str:
    counts = ", ".join(f"{sum(day[key] for day in days):,} {key}" for key in _COUNTS)
    compared = f" {label(model)}" if model["first"] else ""
    return f"{quote(model['model'])}{compared}: {f'rows {counts}' if days else 'no row differs'}."


def _cells(day: dict[str, Any]) -> list[str]:
    return [label(day) if day["first"] else "all", *(f"{day[key]:,}" for key in _COUNTS)]


def _columns(days: list[dict[str, Any]], quote: Quote) -> str:
    names = dict.fromkeys(name for day in days for name in day["columns"])
    counts = {name: sum(day["columns"].get(name) or 0 for day in days) for name in names}
    return ", ".join(quote(name) + (f" ({count:,})" if count else "") for name, count in counts.items())


def _details(model: dict[str, Any], quote: Quote) -> Iterator[str]:
    if not model["is_built"]:
        yield "It has not been built yet."
    for key, what in (("new_columns", "New"), ("dropped_columns", "Dropped")):
        if model[key]:
            yield f"{what} columns: {', '.join(map(quote, model[key]))}."
    for example in model["examples"]:
        row = ", ".join(f"{quote(name)} = {quote(value)}" for name, value in example["row"].items())
        if example["kind"] == "changed":
            where = f" where {row}" if row else ""
            yield f"Changed: {quote(example['column'])} from {quote(example['old'])} to {quote(example['new'])}{where}"
        else:
            yield f"{example['kind'].title()}: {row}"
    if model["examples"] and model["is_built"] and not model["key"]:
        yield "It has no unique_key, so a changed row counts as removed and added."
    yield from (note if quote is _plain else quote(note) for note in model["notes"])


def _rest(report: dict[str, Any], quote: Quote) -> Iterator[str]:
    if report["not_compared"]:
        names = ", ".join(map(quote, report["not_compared"]))
        yield f"Not compared, being no batched model, table or view in SQL: {names}."
    elif not report["models"]:
        yield "No model's code has changed."
