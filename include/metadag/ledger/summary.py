"""The event that stands for all of a relation's earlier ones."""

from typing import Any

from pydantic import Field

from metadag.ledger.events import Event, Scan, Seen, Verdict
from metadag.ledger.history import Build, Day, History
from metadag.periods import Timeline


class Summary(Event):
    """The fields of `History`. Workers of release 0.1.0 fail on a summary with any other, so none may be added."""

    kind = "summary"
    days: list[tuple[int, int, Day]]
    last_write: int
    build: Build | None
    building: bool
    verdicts: dict[str, Verdict]
    baseline: Seen
    refreshed_by: list[str]
    recreate: bool
    look: Scan | None
    announced: int
    announcement: dict[str, Any] = Field(default_factory=dict)
    announced_saw: Seen


def summarise(history: History) -> list[Event]:
    """The summary, and after it what a summary has no field for."""
    fields = {name: getattr(history, name) for name in Summary.model_fields} | {"days": history.days.pieces}
    return [Summary.model_construct(**fields), *([history.traits] if history.traits.model_fields_set else [])]


def read_summary(head: int, detail: str) -> History:
    """Raises ValueError if the detail is damaged."""
    summary = Summary.model_validate_json(detail)
    return History(head, **{**dict(summary), "days": Timeline(summary.days)})
