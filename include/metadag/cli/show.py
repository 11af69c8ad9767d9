"""Reports for the terminal."""

from collections import Counter
from collections.abc import Iterable
from textwrap import indent
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metadag.cli import strips
from metadag.execution.plans import REASONS
from metadag.execution.selection import LeftOut, describe
from metadag.local.runner import TaskEnd
from metadag.project.graph import Project
from metadag.project.problems import Problem

_STYLES = {**{look: style for look, (_, style) in strips.LOOKS.items()}, "error": "bold red"}
_PIPE_WIDTH = 1000
_MOST_NAMES = 12


def console(file: TextIO | None = None) -> Console:
    """One that prints users' text as it is."""
    return Console(file=file, markup=False, highlight=False, emoji=False)


def table(*headings: str) -> Table:
    """An empty table whose long cells wrap."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    return made


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, "yellow"))


def _label(days: dict[str, Any]) -> str:
    return str(days["first"]) if days["first"] == days["last"] else f"{days['first']}..{days['last']}"


def print_table(rows: Table) -> None:
    """A pipe has no width, and grep needs each row on one line."""
    out = console()
    if not out.is_terminal:
        out.width = _PIPE_WIDTH
    out.print(rows)


def left_out(parts: Iterable[LeftOut], file: TextIO | None = None) -> None:
    """Prints the parts of a request that the run does not build."""
    for line in describe(parts):
        console(file).print(line, style="yellow", soft_wrap=True)


def plan(report: dict[str, Any], unmet: Iterable[LeftOut] = ()) -> None:
    """Prints the batches and held days of `reports.plan`."""
    rows = table("Model", "Days", "Reason", "Why")
    for model in report["models"]:
        for batch in model["batches"]:
            rows.add_row(model["model"], _label(batch), _styled(batch["reason"]), REASONS[batch["reason"]])
        for held in model["held"]:
            rows.add_row(model["model"], _label(held), _styled(held["state"]), held["cause"])
    if rows.row_count:
        print_table(rows)
    left_out(unmet)
    counts = [len(model["batches"]) for model in report["models"] if model["batches"]]
    console().print(f"{sum(counts)} batch(es) of {len(counts)} model(s) to build." if counts else "No batch to build.")


def status(report: dict[str, Any]) -> None:
    """Prints `reports.status`: a strip for each model, and the days that need attention."""
    _days(report)
    for failure in report["other_failures"]:
        console().print(_styled("failed") + f": the test {failure['label']} of {failure['model']}.", soft_wrap=True)


def _days(report: dict[str, Any]) -> None:
    out = console()
    if not any(model["ranges"] for model in report["models"]):
        out.print("No model has a day that is due.")
        return
    for line in strips.draw(report["models"], out.width):
        out.print(line, soft_wrap=True)
    rows = table("Model", "Days", "State", "Notes")
    for model in report["models"]:
        for days in model["ranges"]:
            if days["state"] != "passed" or {"code_changed", "accepted", "withheld"} & set(days["flags"]):
                notes = ": ".join(filter(None, [", ".join(days["flags"]), days["cause"]]))
                rows.add_row(model["model"], _label(days), _styled(days["state"]), notes)
    if rows.row_count:
        print_table(rows)
    else:
        out.print("\nEvery due day has passed.")


def problems(project: Project, found: list[Problem]) -> None:
    """Prints what `metadag check` found."""
    for problem in found:
        console().print(_styled(problem.level) + f": {problem}", soft_wrap=True)
    levels = Counter(problem.level for problem in found)
    batched = sum(bool(node.incrementality) for node in project.nodes.values())
    console().print(f"{batched} batched model(s), {levels['error']} error(s), {levels['warning']} warning(s).")


def tasks(finished: list[TaskEnd], unmet: Iterable[LeftOut]) -> None:
    """Prints the summary of a run, with each cause of failure once."""
    out, states = console(), Counter(task.state for task in finished)
    by_cause: dict[str, list[str]] = {}
    for task in finished:
        if task.state == "failed":
            cause = task.cause or "Run again with --verbose to see why."
            by_cause.setdefault(cause, []).append(" ".join(filter(None, [task.task, task.batch])))
    out.print()
    for cause, names in by_cause.items():
        out.print(Text("Failed: ", "bold red") + some(names), indent(cause, "  "), "", sep="\n", soft_wrap=True)
    if behind := [task.task for task in finished if task.state == "upstream_failed"]:
        out.print(Text("Not run, behind a failure: ", "yellow") + some(behind), soft_wrap=True)
    left_out(unmet)
    batches = sum(bool(task.batch) and task.state == "success" for task in finished)
    out.print(
        f"{states['success']} task(s) succeeded, {batches} of them batches. {states['failed']} failed.",
        style="bold",
        soft_wrap=True,
    )


def some(names: list[str]) -> str:
    """The first few, and how many more there are."""
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
