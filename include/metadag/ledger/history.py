"""What a relation's events add up to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from metadag.ledger import events
from metadag.ledger.days import Day, DayRecords
from metadag.ledger.events import (
    Acceptance,
    Described,
    Event,
    Rows,
    Scan,
    Seen,
    ShrunkDay,
    Stamp,
    Verdict,
    WithheldFailure,
)
from metadag.periods import ALL_DAYS, NO_DAYS, Spans


class Build(NamedTuple):
    """The last finished build of an unbatched relation."""

    seq: int
    run: str
    code: str
    saw: Seen


class WholeFingerprint(NamedTuple):
    """The last fingerprint of all of a relation's rows."""

    version: int
    """Differs whenever the rows may."""
    build: int
    """Its `last_write` at the time."""
    run: str
    clears: int


_DURATIONS_KEPT = 20
T = TypeVar("T", Acceptance, WithheldFailure)


@dataclass
class History:
    """Everything that is known of one relation."""

    head: int = 0
    """The number of the last event. Each relation counts its own."""
    days: DayRecords = field(default_factory=DayRecords)
    last_write: int = 0
    build: Build | None = None
    building: bool = False
    inputs: str = ""
    """`BuiltNode.inputs`, of the last build."""
    whole: WholeFingerprint | None = None
    durations: list[tuple[int, float]] = field(default_factory=list)
    """For its newest batches, the time that each covered and the time that it took, in seconds."""
    differing: Spans = NO_DAYS
    """The days that `verify` has found changed, until they are built."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)
    """The tests that could not run when they were last tried."""
    withheld: list[WithheldFailure] = field(default_factory=list)
    """Each lasts until its days are published, or withheld again."""
    shrunk: list[ShrunkDay] = field(default_factory=list)
    """Each lasts until its day is written."""
    passed_with: Rows = field(default_factory=list)
    """For days that were built and have not passed since, the rows with which they last did."""
    shrank: Spans = NO_DAYS
    """The days whose last build left them far fewer rows."""
    expired: Spans = NO_DAYS
    """Each stays built, with no rows, until a build gives it some."""
    unavailable: Spans = NO_DAYS
    unready: Spans = NO_DAYS
    """The days of a source that did not meet `ready_when` when they were last checked."""
    ready: Spans = NO_DAYS
    copied_ready: dict[str, Spans] = field(default_factory=dict)
    """`BuiltNode.ready`, of the last build."""
    checked: Spans = NO_DAYS
    checked_by: tuple[str, int] = ("", 0)
    """The last run that has checked any, and how often it had been cleared. `checked` are its days."""
    reported: dict[str, str] = field(default_factory=dict)
    """For each test, the last run in which a task of this node failed for it."""
    accepted: list[Acceptance] = field(default_factory=list)
    """Each lasts until its test no longer fails there, or is changed."""
    accepted_by: list[str] = field(default_factory=list)
    """The runs that have accepted something."""
    baseline: dict[str, int] = field(default_factory=dict)
    """Stands in for `Day.saw` where a day was built before it had that upstream, or outside the ledger."""
    refreshed_by: list[str] = field(default_factory=list)
    recreate: bool = False
    """A full refresh has begun, and the next batch has to replace the table."""
    may_drop_closed: bool = False
    """That refresh had `reopen`."""
    look: Scan | None = None
    """What the last look at a watched source found."""
    announced: int = 0
    announcement: dict[str, Any] = field(default_factory=dict)
    """Who sent the last asset event, its days, and the failed days that it left out."""
    announced_saw: Seen = field(default_factory=dict)
    """The upstream writes that the last asset event covered."""
    outside: bool = False
    """The relation exists, but something else builds it. Observed, never stored."""
    traits: Described = field(default_factory=Described)
    refusal: str | None = None
    """Why the record cannot be used, with the mend. Observed, never stored."""

    def apply(self, event: Event, stamp: Stamp) -> None:
        """Takes in the relation's next event."""
        self.head = max(self.head, event.after if isinstance(event, events.Lost) else 0) + 1
        match event:
            case events.Began(days=None):
                self.building = True
            case events.Began(days=Spans() as days):
                self._mark(days, _being_written)
            case events.BuiltBatch():
                self._built_batch(event, stamp)
            case events.BuiltNode():
                self.build = Build(self.head, stamp.run, event.code, event.saw)
                self.building, self.last_write, self.copied_ready = False, self.head, event.ready
                self.inputs = event.inputs
                self._release(ALL_DAYS)
                self.refreshed_by += [stamp.run] if event.full_refresh else []
            case events.Changed():
                self._changed(event, stamp)
            case events.Described():
                since = {"ordered_since": self.head} if event.reads_itself and not self.traits.reads_itself else {}
                self.traits = self.traits.but(**since | event.model_dump(exclude_unset=True))
            case events.Tested():
                self.verdicts |= event.verdicts
                self.broken = sorted({*self.broken, *event.broken} - event.verdicts.keys())
                self.accepted = [one for one in self.accepted if self._outlasts(one, event.verdicts.get(one.test))]
                self.passed_with = _cut(self.passed_with, ALL_DAYS - self._failing()) if self.passed_with else []
            case events.Shrunk():
                self._shrunk(event)
            case events.Expired():
                self._mark(event.days, partial(Day._replace, rows=0, fingerprint=0))
                self._release(event.days)
                self.expired |= event.days
            case events.Fingerprinted():
                self.whole = WholeFingerprint(
                    abs(event.fingerprint) or self.head, self.last_write, stamp.run, event.clears
                )
            case events.Unavailable():
                self.unavailable = event.days
            case events.Checked():
                earlier = self.checked if self.checked_by == (stamp.run, event.clears) else NO_DAYS
                self.checked, self.checked_by = earlier | event.days, (stamp.run, event.clears)
                self.unready = (self.unready - event.days) | event.unready
                self.ready = (self.ready | event.days) - event.unready
                self._end_acceptances(events.UNREADY, event.days - event.unready)
            case events.Withheld():
                self._release(Spans.union(one.days for one in event.failures))
                self.withheld += [one.but(seq=self.head, run=stamp.run) for one in event.failures]
            case events.Reported():
                self.reported |= dict.fromkeys(event.tests, stamp.run)
            case events.Accepted():
                ended = {(one.test, one.days) for one in (*event.added, *event.revoked)}
                self.accepted = [*(one for one in self.accepted if (one.test, one.days) not in ended), *event.added]
                self.accepted_by.append(stamp.run)
            case events.Renamed():
                self._rename(event.tests)
            case events.Adopted():
                for start, end, rows in event.rows:
                    write = max(self.days.writes[self.days.position(start, end)], default=0)
                    self._set(start, end, Day("built", write, self.head, rows, *stamp, adopted=True))
            case events.Lost():
                self._mark(event.days - self.expired, partial(Day._replace, status="lost"))
                self.differing |= event.days if event.differs else NO_DAYS
                if event.written:
                    self._mark_written(event.days, stamp)
                if event.full_refresh:
                    self.refreshed_by.append(stamp.run)
                    self.recreate, self.traits = True, self.traits.but(reach=0)
                    self.may_drop_closed = event.reopen
            case events.Linked():
                self.baseline |= event.saw
            case events.Loaded():
                # A worker of release 0.1.0 compares nothing, and must not make the next look seem the first.
                until = event.look.compared_until or (self.look and self.look.compared_until)
                self.look = event.look.but(run=stamp.run, compared_until=until)
                for start, end in event.days:
                    self._set(start, end, Day("built", self.head, self.head, 0, *stamp))
                    self.last_write = self.head
                self._hold(event.compared, event.rows, event)
            case events.Announced():
                self.announced, self.announced_saw = self.head, event.saw
                self.announcement = {"run": stamp.run, "clears": event.clears, "days": event.days.items}
                self.announcement |= {"failed": event.failed.items} if event.failed else {}

    def covering(self, test: str, verdict: Verdict) -> list[Acceptance]:
        """The acceptances that cover a failure in the test's verdict: no more rows fail than were accepted."""
        counted = ((one, one.failing_rows(verdict)) for one in self.accepted if one.test == test)
        return [one for one, rows in counted if rows is not None and rows <= one.rows]

    def standing(self, test: str) -> Verdict | None:
        """The test's last verdict, less the failures that are accepted."""
        return (last := self.verdicts.get(test)) and self.less_accepted(test, last)

    def less_accepted(self, test: str, verdict: Verdict) -> Verdict:
        """Any verdict of the test, less the failures that are accepted."""
        if not (covered := [one.days for one in self.covering(test, verdict)]):
            return verdict
        failed = verdict.failed - Spans(filter(None, covered))
        return verdict.but(failed=failed, whole=verdict.whole and None not in covered)

    def acceptance_of(self, failure: WithheldFailure) -> Acceptance | None:
        """The one that covers a failure of withheld rows, if any."""
        return next((one for one in self.accepted if failure.is_that_of(one) and failure.rows <= one.rows), None)

    def accepted_days(self, test: str) -> Spans:
        """The days on which the test's failure, or SHRUNK or UNREADY, is accepted."""
        return Spans(one.days for one in self.accepted if one.test == test and one.days)

    def _end_acceptances(self, test: str, days: Spans) -> None:
        self.accepted = [one for one in self.accepted if not (one.test == test and Spans([one.days or (0, 0)]) & days)]

    def _failing(self) -> Spans:
        verdicts = filter(None, map(self.standing, self.verdicts))
        return Spans.union(ALL_DAYS if last.whole else last.failed for last in verdicts)

    def _outlasts(self, accepted: Acceptance, new: Verdict | None) -> bool:
        is_withheld = any(failure.is_that_of(accepted) for failure in self.withheld)
        return not new or is_withheld or accepted.failing_rows(new) is not None

    def _release(self, days: Spans) -> None:
        self.withheld = [one.but(days=one.days - days) for one in self.withheld if one.days - days]
        self.differing -= days
        self.shrunk = [one for one in self.shrunk if not Spans([one.day]) & days]

    def _rename(self, tests: dict[str, tuple[str, str]]) -> None:
        def renamed(one: T) -> T:
            return one.but(test=tests[one.test][0], definition=tests[one.test][1]) if one.test in tests else one

        for old, (new, definition) in tests.items():
            self.verdicts[new] = self.verdicts.pop(old).but(definition=definition)
        self.accepted, self.withheld = list(map(renamed, self.accepted)), list(map(renamed, self.withheld))

    def _shrunk(self, event: events.Shrunk) -> None:
        days = Spans(one.day for one in event.days)
        self._release(days)
        self.shrunk += event.days
        self._mark(days, partial(Day._replace, seq=self.head, saw=event.saw, partial=False, provisional=False))

    def _mark(self, spans: Spans, change: Callable[[Day], Day]) -> None:
        for start, end in spans:
            self.days.update(start, end, change)

    def _set(self, start: int, end: int, day: Day) -> None:
        self.days.update(start, end, lambda _: day)

    def _mark_written(self, days: Spans, stamp: Stamp) -> None:
        self._mark(days, partial(Day._replace, write=self.head, run=stamp.run, at=stamp.at))
        self.last_write = self.head

    def _changed(self, event: events.Changed, stamp: Stamp) -> None:
        self.recreate &= not event.ends_refresh
        self._mark_written(event.days, stamp)
        self._mark(event.days, partial(Day._replace, status="lost"))
        self._mark(event.kept, partial(Day._replace, status="built"))
        self._hold(event.days, event.rows, event)

    def _hold(self, days: Spans, rows: Rows, event: events.WithFingerprints) -> None:
        """Notes what these days hold, and nothing of who wrote that."""
        known = Spans(piece[:2] for span in days for piece in self.days.overlapping(*span) if piece[2].rows)
        self._mark(known & days, partial(Day._replace, rows=0, fingerprint=0))
        found = {start: fingerprint for start, _, fingerprint in event.fingerprints}
        for start, end, count in rows:
            holding = partial(Day._replace, rows=count, fingerprint=found.get(start, 0), columns=event.columns)
            self.days.update(start, end, holding)

    def _built_batch(self, event: events.BuiltBatch, stamp: Stamp) -> None:
        new = Day("built", self.head, self.head, 0, *stamp, event.code, event.saw, full_code=event.full_code)
        filled = Spans((start, end) for start, end, _ in event.rows)
        # Empty again is no change, and so makes nothing stale.
        self._mark(event.days - filled, lambda old: new if old.rows else new._replace(write=old.write))
        found = {start: fingerprint for start, _, fingerprint in event.fingerprints}
        for start, end, rows in event.rows:
            day = new._replace(rows=rows, fingerprint=found.get(start, 0), columns=event.columns)
            # Neither is a day that has come out the same.
            old = [old for *_, old in self.days.overlapping(start, end)] if day.fingerprint else []
            self._set(start, end, day._replace(write=old[0].write) if _is_same(old, day) else day)
        self._mark(event.partial, partial(Day._replace, partial=True))
        self._mark(event.provisional, partial(Day._replace, provisional=True))
        if self.head in self.days.writes[self.days.position(event.days.start, event.days.end)]:
            self.last_write = self.head
        self.recreate = event.recreate
        self._release(event.days)
        self._end_acceptances(events.SHRUNK, event.days)
        if event.seconds is not None:
            self.durations = [*self.durations, (event.days.end - event.days.start, event.seconds)][-_DURATIONS_KEPT:]
        self.passed_with = [*_cut(self.passed_with, event.days), *event.passed_with]
        self.shrank = (self.shrank - event.days) | event.shrank
        self.expired, self.unavailable = self.expired - filled, self.unavailable - filled


def _being_written(day: Day) -> Day:
    """A day that was not built may have shown any rows meanwhile, so its fingerprint vouches for nothing."""
    return day._replace(status="writing", fingerprint=day.fingerprint if day.status == "built" else 0)


def _is_same(old: list[Day], new: Day) -> bool:
    return len(old) == 1 and old[0].status != "lost" and old[0].fingerprint == new.fingerprint


def _cut(counts: Rows, days: Spans) -> Rows:
    """The counts, on all but these days."""
    return [(*span, rows) for start, end, rows in counts for span in Spans.between(start, end) - days]
