"""Bringing the ledger into line with what a batched model's table really holds."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from metadag.periods import ALWAYS, Spans
from metadag.planning.facts import Facts
from metadag.planning.history import EventKind, History
from metadag.planning.planner import counted_units
from metadag.project.nodes import Node

Draft = tuple[EventKind, Mapping[str, Any]]
"""An event before it has a run and a time."""


def adoption(node: Node, rows: Mapping[int, int]) -> Iterator[Draft]:
    """The newest day with rows may be half loaded, so it is left missing."""
    units = [unit for unit in counted_units(node.batching.calendar, rows) if Spans([unit[:2]]) & node.batching.range]
    if units:
        yield "adopted", {"rows": units}
        yield "lost", {"days": [units[-1][:2]]}


def newest_rows(history: History) -> int | None:
    """From where on the table must hold rows, if the ledger is right."""
    return next((start for start, _, day in reversed(history.days.pieces) if day.status == "built" and day.rows), None)


def losses(history: History, rows: Mapping[int, int] | None) -> Iterator[Draft]:
    """The built days whose rows are no longer as recorded; all of them if the table is gone."""
    days = Spans(
        (start, end)
        for start, end, day in history.days
        if day.status == "built" and (rows is None or rows.get(start, 0) != day.rows)
    )
    if days:
        yield "lost", {"days": days.items}


def full_refresh(facts: Facts, node: Node) -> Iterator[Draft]:
    """Once for each run that asks, however often its tasks are retried or cleared."""
    request, history = facts.request, facts.history(node)
    if request.conf.full_refresh and node.may_full_refresh and request.run not in history.refreshed_by:
        yield "lost", {"days": (history.days.where(lambda _: True) & ALWAYS).items, "full_refresh": True}


def links(facts: Facts, node: Node, origins: Iterable[Node] = ()) -> Iterator[Draft]:
    """Starts to follow upstreams that built days have no record of. Only writes from this run on will count."""
    history, saw = facts.history(node), {}
    for origin in origins or facts.project.origins(node):
        if origin.key not in history.baseline and any(
            day.status == "built" and origin.key not in day.saw for _, _, day in history.days
        ):
            theirs = facts.history(origin)
            mine = [day.write for _, _, day in theirs.days if day.write and day.run == facts.request.run]
            saw[origin.key] = min(mine) - 1 if mine else theirs.last_write
    if saw:
        yield "linked", {"saw": saw}
