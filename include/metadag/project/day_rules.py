"""Mistakes in the keys that say when days arrive, close, expire and pause. docs/checks.md lists the codes."""

from collections.abc import Iterable, Iterator

from metadag.periods import ALL_DAYS, Calendar, Spans
from metadag.project.graph import Project
from metadag.project.nodes import Node, Role
from metadag.project.problems import Problem, Report
from metadag.project.rules import Raw, meta_of
from metadag.user_input import MOST_DAYS, is_on, one_line

_OF_SOURCES = {"keep_days", "ready_when"}
_OF_MODELS = {"keep_days", "closed_before", "close_after_days", "max_shrink", "due_within_hours", "batches_per_run"}
_MOST_DAYS_IN = {"hour": 1 / 24, "day": 1, "month": 31, "year": 366}


def check_places(raw: Raw, incrementality: Raw, report: Report) -> None:
    """Reports those of these keys that stand where they would protect nothing."""
    meta, is_source = meta_of(raw), raw["resource_type"] == "source"
    own, others = (_OF_SOURCES, _OF_MODELS) if is_source else (_OF_MODELS, _OF_SOURCES)
    for key in sorted(incrementality.keys() & {"paused", *(others - own)}):
        place = "directly under meta" if key == "paused" else f"to the {'model' if is_source else 'source'}"
        report("error", "misplaced-key", f"meta.incrementality.{key} has no effect there. Move it {place}.")
    # Directly under meta, a key may be the project's own.
    for key in sorted(meta.keys() & own - incrementality.keys()) if is_source or incrementality else ():
        report("warning", "misplaced-key", f"meta.{key} has no effect there. Move it under meta.incrementality.")
    for key in (key for key in meta if key != "paused" and str(key).lower() in ("pause", "paused")):
        report("warning", "unknown-key", f"meta.{key} has no effect. Did you mean paused?")


def read_pause(raw: Raw, report: Report) -> str:
    """The reason in `meta.paused`, or nothing. A list or a block there is the project's own use of the key."""
    typed = meta_of(raw).get("paused")
    if not isinstance(typed, str | int) or str(typed).strip().lower() in ("", "false", "no", "off", "0", "none"):
        return ""
    if raw["resource_type"] == "source":
        report("warning", "misplaced-key", "meta.paused has no effect on a source. Set it on the models that read it.")
        return ""
    return "no reason is given" if is_on(typed) else one_line(typed).rstrip(".")


def check_in_graph(node: Node, project: Project, report: Report) -> None:
    """Reports keys that do not fit those of the node's upstreams or readers."""
    if node.keep_days:
        _check_keep_days(node, node.keep_days, project, report)
    for test in (test for test in project.tests_of(node) if test.generic == "relationships" and not test.where):
        for other in project.in_order(test.parents):
            if other.keep_days and other.keep_days < (node.keep_days or MOST_DAYS):
                message = (
                    f"Its test {project.label(test)} will fail as days of {other.name} pass its keep_days. Give the "
                    "test a `where` that leaves those out."
                )
                report("warning", "keep-days", message)
    if node.ready_when and not project.batched_readers(node):
        message = "meta.incrementality.ready_when holds only batched models, and none reads this source. Remove it."
        report("warning", "ready-when", message)
    for origin in project.origins(node) if node.incrementality else ():
        if origin.role is Role.BATCHED and (days := beyond_range(node, origin)):
            message = (
                f"It builds {node.batching.calendar.describe(days)}, which lie outside the range of {origin.name}, so "
                "they get none of its rows. Unless that is meant, give both the same start_date and end_date."
            )
            report("warning", "longer-range", message)


def beyond_range(node: Node, origin: Node) -> Spans:
    """The days of a batched model that read no day in the range of a batched upstream."""
    meta = node.batching
    return meta.range - (meta.calendar.widen(origin.batching.range, meta.days_after, meta.days_before) & ALL_DAYS)


def _check_keep_days(node: Node, keep_days: int, project: Project, report: Report) -> None:
    needs = {}
    readers = [reader for reader in project.batched_readers(node) if node in project.day_suppliers(reader)]
    for other in (node, *readers) if node.incrementality else readers:
        meta = other.batching
        unit = _MOST_DAYS_IN[meta.grain]
        needs[f"the lookback of {other.name} goes back"] = meta.lookback * unit
        if other is not node:
            age = max(meta.days_back_from_today - 1, meta.days_after) + unit + meta.days_before
            how = "with its reads_days_before, " if meta.days_before else ""
            needs[f"{how}the newest {meta.grain} of {other.name} reads back"] = age
    why, days = max(needs.items(), key=lambda need: need[1], default=("", 0))
    if days > keep_days:
        message = f"meta.incrementality.keep_days is {keep_days}, but {why} {days:.0f} days. Raise it, or read fewer."
        report("error", "keep-days", message)


def closed_in_the_future(nodes: Iterable[Node], now: int) -> Iterator[Problem]:
    """An error for each model whose `closed_before` would close days that are not over."""
    for node in nodes:
        if node.incrementality and (day := node.batching.closed_before):
            daily = Calendar("day", node.batching.timezone)
            if day.unit(daily)[0] > now:
                message = f"meta.incrementality.closed_before ({day}) is in the future. Give today or an earlier day."
                yield Problem("error", "bad-value", node.name, node.file, message)
