"""The ledger's events, and what they add up to for one relation. docs/ledger.md gives the stored form."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from metadag.periods import NEVER, Spans, Timeline

Seen = Mapping[str, int]
"""For each upstream relation, the number of the newest write that was visible."""

EventKind = Literal[
    "began", "built", "changed", "tested", "adopted", "lost", "linked", "loaded", "announced", "described", "summary"
]
Draft = tuple[EventKind, Mapping[str, Any]]
"""An event before it has a run and a time."""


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

    @property
    def came_out_empty(self) -> bool:
        """Not so a day whose rows another day's batch has taken since."""
        return not self.rows and self.write <= self.seq


class Traits(NamedTuple):
    """What a relation was built as. A field has its default until some run has recorded it."""

    package: str = ""
    """The dbt project that builds it."""
    grain: str = ""
    timezone: str = ""
    date_column: str = ""
    reads_itself: str | None = None
    """The digest of the code that was seen to read the model's own table."""
    ordered_since: int = 0
    """The event from which on that has been known."""
    reach: int = 0
    """The most seconds by which a batch has left rows before the end of its window, in an earlier day."""
    has_rows: bool = False
    """Whether the last build of an unbatched table left any row."""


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
    definition: str = ""
    """The test's definition when it last ran."""
    views: str = ""
    """For a view, the code of the views that it reads through, as of `cleared`."""

    @property
    def is_failure(self) -> bool:
        return self.whole or bool(self.failed)

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "failed": self.failed.items}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Verdict:
        known = {key: value for key, value in data.items() if key in cls._fields}
        return cls(**{**known, "failed": Spans(data["failed"])})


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
    traits: Traits = field(default_factory=Traits)
    refusal: str | None = None
    """Why the record cannot be used, with the mend. Observed, never stored."""

    def apply(self, event: Event) -> None:
        detail = event.detail
        self.head = max(self.head, detail.get("after", 0)) + 1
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
            case "changed":
                self._changed(event)
            case "described":
                known = {key: value for key, value in detail.items() if key in Traits._fields}
                since = {"ordered_since": self.head} if self.traits.reads_itself is None else {}
                self.traits = self.traits._replace(**since | known)
            case "tested":
                self.verdicts |= {id: Verdict.from_json(data) for id, data in detail["verdicts"].items()}
            case "adopted":
                for start, end, rows in detail["rows"]:
                    write = max((day.write for _, _, day in self.days.overlapping(start, end)), default=0)
                    self._set(start, end, Day("built", write, self.head, rows, event.run, event.at, adopted=True))
            case "lost":
                self._mark(Spans(detail["days"]), lambda day: day._replace(status="lost"))
                if detail.get("written"):
                    self._mark_written(event)
                if detail.get("full_refresh"):
                    self.refreshed_by.append(event.run)
                    self.recreate, self.traits = True, self.traits._replace(reach=0)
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

    def _mark_written(self, event: Event) -> None:
        self._mark(Spans(event.detail["days"]), lambda day: day._replace(write=self.head, run=event.run, at=event.at))
        self.last_write = self.head

    def _changed(self, event: Event) -> None:
        days, kept = Spans(event.detail["days"]), Spans(event.detail["kept"])
        self._mark_written(event)
        self._mark(days, lambda day: day._replace(rows=0, status="lost"))
        self._mark(kept, lambda day: day._replace(status="built"))
        for start, end, rows in event.detail["rows"]:
            self._mark(Spans.between(start, end), partial(Day._replace, rows=rows))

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
        self.recreate = detail.get("recreate", False)

    def summary(self) -> list[Draft]:
        """The events that stand for all earlier ones. Earlier releases refuse a summary with keys that they lack."""
        described: list[Draft] = [("described", self.traits._asdict())] if self.traits != Traits() else []
        return [("summary", self.to_json()), *described]

    def to_json(self) -> dict[str, Any]:
        stored = {
            key: value for key, value in vars(self).items() if key not in ("head", "outside", "traits", "refusal")
        }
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
