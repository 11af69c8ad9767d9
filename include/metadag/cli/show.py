"""Reports for the terminal."""

from collections import Counter
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metadag.project.graph import Project
from metadag.project.problems import Problem

_STYLES = {"passed": "green", "failed": "bold red", "blocked": "red", "error": "bold red", "missing": "dim"}


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def table(*headings: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    return made


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, "yellow"))


def _label(days: dict[str, Any]) -> str:
    return f"{days['first']}..{days['last']}"


def plan(report: dict[str, Any]) -> None:
    rows = table("Model", "Days", "Reason")
    for model in report["models"]:
        for batch in model["batches"]:
            rows.add_row(model["model"], _label(batch), batch["reason"])
        for held in model["held"]:
            rows.add_row(model["model"], _label(held), _styled(held["state"]) + f": {held['cause']}")
    console().print(rows if rows.row_count else "No batch to build.")


def status(report: dict[str, Any]) -> None:
    rows = table("Model", "Days", "State", "Notes")
    for model in report["models"]:
        for days in model["ranges"]:
            notes = "; ".join(filter(None, [*days["flags"], days["cause"]]))
            rows.add_row(model["model"], _label(days), _styled(days["state"]), notes)
    console().print(rows if rows.row_count else "No model has a day that is due.")


def problems(project: Project, found: list[Problem]) -> None:
    for problem in found:
        console().print(_styled(problem.level) + f": {problem}", soft_wrap=True)
    levels = Counter(problem.level for problem in found)
    batched = sum(bool(node.incrementality) for node in project.nodes.values())
    console().print(f"{batched} batched model(s), {levels['error']} error(s), {levels['warning']} warning(s).")


def tasks(finished: list[dict[str, Any]]) -> None:
    states = Counter(task["state"] for task in finished)
    for task in finished:
        if task["state"] == "failed":
            console().print(_styled("failed") + f" {task['task']} {task['batch'] or ''}", soft_wrap=True)
    batches = sum(bool(task["batch"]) and task["state"] == "success" for task in finished)
    console().print(
        f"{states['success']} task(s) succeeded, {batches} of them batches. "
        f"{states['failed']} failed, and {states['upstream_failed']} did not run behind a failure."
    )
