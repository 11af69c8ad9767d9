"""The ledger's events, and what they add up to for one relation. docs/ledger.md gives the stored form."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from metadag.periods import NEVER, Spans, Timeline

Seen = Mapping[str, int]
"""For each upstream relation, the number of the newest write that was visible."""

EventKind = Literal["began", "built", "tested", "adopted", "lost", "linked", "loaded", "announced", "summary"]


@dataclass(frozen=True)
class Event:
    kind: EventKind
    run: str
    at: int
    detail: Mapping[str, Any]


class Day(NamedTuple):
    """The latest that is known of some days of a batched model or a watched source."""

    status: Literal["writing", "built", "lost"] = "built"
    write: int = 0
    """The event that last changed the rows. 0 if they predate the ledger or there never were any."""
    seq: int = 0
    """The event that last built it, whether or not that changed anything."""
    rows: int = 0
    run: str = ""
    at: int = 0
    code: str = ""
    saw: Seen = {}  # noqa: RUF012
    adopted: bool = False
    partial: bool = False
    """Built before it was over."""
    provisional: bool = False
    """Built while the lookback still had to come back to it."""


class Build(NamedTuple):
    """The last finished build of an unbatched relation."""

    seq: int
    run: str
    code: str
    saw: Seen


class Verdict(NamedTuple):
    """How one test last ended."""

    saw: Mapping[str, Seen]
    """For each subject, what it showed when tested."""
    cleared: Mapping[str, Seen]
    """The same, as of the last time that every failure, if any, was pinned to days."""
    code: str
    """The subject's code at that time."""
    today: int
    """That run's today."""
    failed: Spans = NEVER
    whole: bool = False
    """It failed in a way that belongs to no day."""

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "failed": self.failed.items}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Verdict:
        return cls(data["saw"], data["cleared"], data["code"], data["today"], Spans(data["failed"]), data["whole"])


@dataclass
class History:
    head: int = 0
    """The number of the last event. Each relation counts its own."""
    days: Timeline[Day] = field(default_factory=Timeline)
    last_write: int = 0
    build: Build | None = None
    building: bool = False
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    baseline: dict[str, int] = field(default_factory=dict)
    """Stands in for `Day.saw` where a day was built before it had that upstream, or outside the ledger."""
    refreshed_by: list[str] = field(default_factory=list)
    recreate: bool = False
    """A full refresh has begun, and the next batch has to replace the table."""
    look: Mapping[str, Any] | None = None
    """What the last look at a watched source found."""
    announced: int = 0
    announcement: Mapping[str, Any] = field(default_factory=dict)
    """Who sent the last asset event, and its days."""
    announced_saw: Seen = field(default_factory=dict)
    """The upstream writes that the last asset event covered."""
    outside: bool = False
    """The relation exists, but something else builds it. Observed, never stored."""

    def apply(self, event: Event) -> None:
        self.head += 1
        detail = event.detail
        match event.kind:
            case "began" if "days" in detail:
                self._mark(Spans(detail["days"]), lambda day: day._replace(status="writing"))
            case "began":
                self.building = True
            case "built" if "days" in detail:
                self._built_days(event)
            case "built":
                self.build = Build(self.head, event.run, detail["code"], detail["saw"])
                self.building, self.last_write = False, self.head
                self.refreshed_by += [event.run] if detail.get("full_refresh") else []
            case "tested":
                self.verdicts |= {id: Verdict.from_json(data) for id, data in detail["verdicts"].items()}
            case "adopted":
                for start, end, rows in detail["rows"]:
                    self._set(start, end, Day(seq=self.head, rows=rows, run=event.run, at=event.at, adopted=True))
            case "lost":
                self._mark(Spans(detail["days"]), lambda day: day._replace(status="lost"))
                if detail.get("full_refresh"):
                    self.refreshed_by.append(event.run)
                    self.recreate = True
            case "linked":
                self.baseline |= detail["saw"]
            case "loaded":
                self.look = {**detail["look"], "run": event.run}
                for start, end in detail["days"]:
                    self._set(start, end, Day(write=self.head, seq=self.head, run=event.run, at=event.at))
                    self.last_write = self.head
            case "announced":
                self.announced, self.announced_saw = self.head, detail.get("saw", {})
                self.announcement = {"run": event.run, "clears": detail.get("clears"), "days": detail["days"]}

    def _mark(self, spans: Spans, change: Callable[[Day], Day]) -> None:
        for start, end in spans:
            self.days.update(start, end, lambda old: change(old or Day()))

    def _set(self, start: int, end: int, day: Day) -> None:
        self.days.update(start, end, lambda _: day)

    def _built_days(self, event: Event) -> None:
        detail, days = event.detail, Spans(event.detail["days"])
        new = Day(write=self.head, seq=self.head, run=event.run, at=event.at, code=detail["code"], saw=detail["saw"])
        filled = Spans((start, end) for start, end, _ in detail["rows"])
        # Empty again is no change, and so makes nothing stale.
        self._mark(days - filled, lambda old: new if old.rows else new._replace(write=old.write))
        for start, end, rows in detail["rows"]:
            self._set(start, end, new._replace(rows=rows))
        self._mark(Spans(detail["partial"]), lambda day: day._replace(partial=True))
        self._mark(Spans(detail["provisional"]), lambda day: day._replace(provisional=True))
        if any(day.write == self.head for _, _, day in self.days.overlapping(days.start, days.end)):
            self.last_write = self.head
        self.recreate = False

    def to_json(self) -> dict[str, Any]:
        stored = {key: value for key, value in vars(self).items() if key not in ("head", "outside")}
        verdicts = {id: verdict.to_json() for id, verdict in self.verdicts.items()}
        return {**stored, "days": self.days.pieces, "verdicts": verdicts}

    @classmethod
    def from_json(cls, head: int, data: Mapping[str, Any]) -> History:
        typed = {
            "days": Timeline((start, end, Day(*day)) for start, end, day in data["days"]),
            "build": data["build"] and Build(*data["build"]),
            "verdicts": {id: Verdict.from_json(verdict) for id, verdict in data["verdicts"].items()},
        }
        return cls(head=head, **{**data, **typed})
