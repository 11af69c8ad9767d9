"""What `check` reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from metadag.errors import InputError

Level = Literal["error", "warning"]


@dataclass(frozen=True)
class Problem:
    """An error or warning about a node or the project, with the file to mend. docs/checks.md lists the codes."""

    level: Level
    code: str
    model: str
    file: str
    message: str

    def __str__(self) -> str:
        return f"{self.model} ({self.file}): {self.message} [{self.code}]"


class Report(Protocol):
    """Notes one problem of the node in hand."""

    def __call__(self, level: Level, code: str, message: str) -> None: ...


def raise_errors(problems: Iterable[Problem]) -> None:
    """Raises one InputError that lists all the errors, if there are any. Warnings are left out."""
    errors = [f"- {problem}" for problem in problems if problem.level == "error"]
    if errors:
        raise InputError("\n".join([f"The dbt project has {len(errors)} error(s):", *errors]))
