"""The calendar in a terminal: one strip of signs for each model."""

import math
from collections.abc import Iterator
from datetime import date
from typing import Any

from rich.text import Text

LOOKS = {
    "failed": ("X", "bold red"),
    "blocked": ("!", "magenta"),
    "stale": ("~", "yellow"),
    "untested": ("?", "blue"),
    "waiting": ("w", "cyan"),
    "missing": ("·", "dim"),
    "passed": ("■", "green"),
    "empty": ("o", "green"),
    "closed": ("□", "green"),
    "expired": ("-", "dim"),
}
"""The gravest comes first. Each has a sign of its own, so that colour is never needed."""

_FEWEST_COLUMNS = 20


def draw(models: list[dict[str, Any]], width: int) -> Iterator[Text]:
    """Where there are more days than columns, a sign stands for several days, and shows the gravest."""
    first = min(_day(days["first"]) for model in models for days in model["ranges"])
    last = max(_day(days["last"]) for model in models for days in model["ranges"])
    names = [Text(model["model"]) for model in models]
    margin = max(name.cell_len for name in names) + 2
    step = math.ceil((last - first + 1) / max(width - margin, _FEWEST_COLUMNS))
    columns = (last - first) // step + 1
    yield Text(" " * margin + _axis(first, step, columns), "dim")
    for name, model in zip(names, models, strict=True):
        signs = [(" ", "")] * columns
        for look in reversed(LOOKS):
            for days in (days for days in model["ranges"] if _look(days) == look):
                start, end = (_day(days["first"]) - first) // step, (_day(days["last"]) - first) // step + 1
                signs[start:end] = [LOOKS[look]] * (end - start)
        yield Text.assemble(name, " " * (margin - name.cell_len), *signs)
    yield Text()
    shown = {_look(days) for model in models for days in model["ranges"]}
    yield Text("  ").join(Text.assemble(LOOKS[look], f" {look}") for look in LOOKS if look in shown)
    scale = "a day" if step == 1 else f"the gravest of {step} days"
    yield Text(f"{date.fromordinal(first)} to {date.fromordinal(last)}. Each sign is {scale}.", "dim")


def _day(label: str) -> int:
    return date.fromisoformat(label[:10]).toordinal()


def _look(days: dict[str, Any]) -> str:
    state: str = days["state"]
    flags = {"failed": (), "passed": ("expired", "empty", "closed")}.get(state, ("blocked", "waiting"))
    return next((flag for flag in flags if flag in days["flags"]), state)


def _axis(first: int, step: int, columns: int) -> str:
    """Names the months that there is room for, each above the sign of its first day."""
    line = str(date.fromordinal(first))
    for day in map(date.fromordinal, range(first, first + step * columns)):
        column, label = (day.toordinal() - first) // step, f"|{day:%Y-%m}"
        if day.day == 1 and len(line) < column <= columns - len(label):
            line = line.ljust(column) + label
    return line
