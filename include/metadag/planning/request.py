"""What a run was asked to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from metadag.errors import InputError
from metadag.periods import ALL_DAYS, MAX_TIME, NO_DAYS, Calendar, Span, Spans
from metadag.project.meta import Block, Date, SomeDays, Switch, explain
from metadag.user_input import near_miss, read_reason

_OTHER_WORDS = {
    "start": "start_date",
    "from": "start_date",
    "from_date": "start_date",
    "since": "start_date",
    "end": "end_date",
    "to": "end_date",
    "to_date": "end_date",
    "until": "end_date",
    "day": "date",
    "ds": "date",
    "days": "days_max",
    "models": "select",
    "defer": "defer_to",
}


_WRITING = ("full_refresh", "reopen", "expire", "verify", "changed")


def _selectors(typed: object) -> object:
    """One space between selectors: dbt would take a line break or a tab for part of a name."""
    text = " ".join(map(str, typed)) if isinstance(typed, list) else typed
    return " ".join(text.split()) if isinstance(text, str) else text


class Dates(Block):
    """The keys that name days."""

    date: Date | None = None
    """Build this one day (YYYY-MM-DD)."""
    start_date: Date | None = None
    """Build from this day (YYYY-MM-DD). Alone, it runs to the last due day."""
    end_date: Date | None = None
    """With start_date: the last day to build, inclusive."""
    days_max: SomeDays | None = None
    """With start_date: how many days to build."""

    @property
    def has_dates(self) -> bool:
        """Whether it names the days to build. `as_of` does not."""
        return bool(self.date or self.start_date)

    def days(self, calendar: Calendar) -> Spans:
        """The days that its dates name, if any. With only a `start_date`, they have no end."""
        if self.date:
            return Spans([self.date.unit(calendar)])
        if not self.start_date:
            return NO_DAYS
        start = self.start_date.unit(calendar)[0]
        if self.days_max:
            first = self.start_date.unit(Calendar("hour" if calendar.grain == "hour" else "day", calendar.timezone))[0]
            return Spans.between(start, calendar.ceil(calendar.add_days(first, self.days_max)))
        return Spans.between(start, self.end_date.unit(calendar)[1] if self.end_date else MAX_TIME)


class Accept(Dates):
    """The failures that a run is to accept, as `metadag accept` takes them."""

    model_config = ConfigDict(extra="forbid")

    model: str
    test: str | None = None
    reason: Annotated[str, BeforeValidator(read_reason)] = Field("", validate_default=True)


def _unless_empty(typed: object) -> object:
    """The trigger form sends an object that nobody has filled in."""
    return None if typed == {} else typed


class Conf(Dates):
    """A run's conf. The docstrings are the trigger form's help."""

    batch_days: SomeDays | None = None
    """Days in one batch, instead of each model's days_max."""
    select: Annotated[str, BeforeValidator(_selectors)] | None = None
    """dbt selectors: only these nodes run."""
    exclude: Annotated[str, BeforeValidator(_selectors)] | None = None
    """dbt selectors: these nodes do not run."""
    defer_to: str | None = None
    """Another target of the profile. Nodes outside the selection, and their ledger, are read from there."""
    as_of: Date | None = None
    """Run as if this were today (YYYY-MM-DD). Never in the future."""
    full_refresh: Switch = False
    """Recreate the tables and rebuild their history in batches."""
    reopen: Switch = False
    """Let this run write closed days."""
    expire: Switch = False
    """Let this run delete more than 31 days that are older than a model's keep_days."""
    verify: Switch = False
    """First compare recorded days with the warehouse, and build those that differ. Dates only narrow that."""
    changed: Switch = False
    """Also build the days whose code has changed. Dates only narrow that."""
    retest: Switch = False
    """Build nothing, and test the given days, or all of history."""
    accept: Annotated[Accept | None, BeforeValidator(_unless_empty)] = None
    """First accept failed tests: {"model": ..., "reason": ...}, and if wanted date, start_date, end_date and test."""

    @property
    def has_selection(self) -> bool:
        """Whether it may leave nodes out."""
        return bool(self.select or self.exclude or self.defer_to)

    @property
    def builds_changed_days(self) -> bool:
        """With `defer_to`, `changed` chooses nodes instead."""
        return self.changed and not self.defer_to


def read_conf(typed: Mapping[str, Any], declared: Iterable[str] = (), backfill: bool = False) -> Conf:
    """A run's conf, checked. Raises InputError with all of its problems.

    Keys that the DAG has `declared` as its own params, or that resemble none of ours, are the user's.
    """
    problems = []
    for key in sorted(typed.keys() - Conf.model_fields.keys() - set(declared)):
        if near := _OTHER_WORDS.get(key.strip().lower()) or near_miss(key, Conf.model_fields):
            problems.append(f"{key!r} is not a known key. Did you mean {near}?")
    try:
        conf = Conf.model_validate(typed)
        problems += [*_conflicts_of_dates(conf), *_conflicts(conf, backfill)]
        problems += [f"accept: {problem}" for problem in _conflicts_of_dates(conf.accept or Dates())]
    except ValidationError as invalid:
        problems += map(_explain, invalid.errors())
    if problems:
        raise InputError(f"Bad conf. {' '.join(problems)}")
    return conf


def _explain(error: Mapping[str, Any]) -> str:
    key, keys = ".".join(map(str, error["loc"])), ", ".join(Accept.model_fields)
    of_accept = {
        "missing": f"{key} is required.",
        "extra_forbidden": f"{key} is not a known key. Use {keys}.",
        "model_type": f"{key} must be an object, with some of the keys {keys}.",
    }
    return of_accept.get(error["type"]) or f"{key}: {explain(error)}"


def _conflicts_of_dates(conf: Dates) -> Iterable[str]:
    if conf.date and (conf.start_date or conf.end_date or conf.days_max):
        yield "date means one day, so it cannot go with start_date, end_date or days_max. Keep one or the other."
    elif not conf.start_date and conf.end_date:
        yield "end_date needs a start_date. To stop a routine run at a day, use as_of."
    elif not conf.start_date and conf.days_max:
        yield "days_max needs a start_date. To set the batch size, use batch_days."
    elif conf.end_date and conf.days_max:
        yield "end_date and days_max both end the range. Keep one."
    elif conf.start_date and not conf.days(Calendar()):
        yield f"The range is reversed: end_date {conf.end_date} is before start_date {conf.start_date}. Swap them."


def _conflicts(conf: Conf, backfill: bool) -> Iterable[str]:
    if backfill and conf.accept:
        yield "A backfill copies its conf to every run, so accept cannot be in it. Trigger one manual run for that."
    if conf.full_refresh and conf.has_dates:
        yield "full_refresh rebuilds all of history, so it cannot go with dates. Keep one or the other."
    if conf.retest and (other := next((key for key in _WRITING if getattr(conf, key)), None)):
        yield f"retest writes no rows, so it cannot go with {other}. Keep one or the other."
    if conf.full_refresh and (conf.verify or conf.changed):
        yield "full_refresh builds every day, so it cannot go with verify or changed. Keep one or the other."
    if conf.defer_to and not (conf.select or conf.exclude or conf.changed):
        yield "defer_to needs a selection, or there is nothing left to read from that target. Add select or changed."
    if conf.expire and (conf.has_dates or backfill):
        yield "Only a routine run deletes old days, so expire cannot go with dates or a backfill. Leave those out."
    if backfill and (conf.has_dates or conf.as_of or conf.full_refresh):
        yield (
            "A backfill copies its conf to every run, so dates, as_of and full_refresh cannot be in it. "
            "Remove them, or trigger one manual run."
        )


@dataclass(frozen=True)
class Request:
    """What one run was asked to do, and when: its conf, and what Airflow or the command line knows of it."""

    run: str
    asked_at: int
    """The run's today, unless the conf has as_of."""
    clock: int
    """The real time."""
    conf: Conf
    interval: Span | None = None
    """The time whose data a scheduled or backfill run stands for."""
    backfill: bool = False
    historical: bool = False
    """A backfill, or a scheduled run behind the newest interval."""
    clears: int = 0
    """How often tasks of this run were cleared."""
    ignored_tests: frozenset[str] = frozenset()
    """Tests that the DAG's own `exclude` leaves out. They are neither run nor waited for."""
    user: str | None = None
    """Who triggered it."""

    @property
    def routine(self) -> bool:
        """Whether the run builds whatever is due, being no backfill or retest, and given no dates."""
        return not (self.backfill or self.conf.has_dates or self.conf.retest)

    @property
    def dates_only_narrow(self) -> bool:
        """Whether its dates only say where to look for days that differ or have changed code."""
        return self.conf.verify or self.conf.builds_changed_days

    def scope(self, calendar: Calendar) -> Spans:
        """Where to look for those."""
        return ALL_DAYS if self.routine else self._dates(calendar)

    def present(self, calendar: Calendar) -> int:
        """The instant by which days grow old: `as_of`, or the real time, whichever day the run stands for."""
        return self.now(calendar) if self.conf.as_of and not self.historical else self.clock

    def now(self, calendar: Calendar) -> int:
        """The instant that the run takes for the present: `as_of` or `asked_at`, and never after the real time.

        For a backfill it is the real time.
        """
        if self.backfill:
            return self.clock
        return min(calendar.instant(self.conf.as_of.value) if self.conf.as_of else self.asked_at, self.clock)

    def named_days(self, calendar: Calendar) -> Spans:
        """The days to build whatever their state."""
        return NO_DAYS if self.dates_only_narrow else self._dates(calendar)

    def _dates(self, calendar: Calendar) -> Spans:
        if self.interval and (self.backfill or self.clears):
            # The units that end within the interval: consecutive intervals then share none and miss none.
            return Spans.between(calendar.floor(self.interval[0]), calendar.floor(self.interval[1]))
        return self.conf.days(calendar)
