"""Reading dates, numbers and names as people type them. Each reader raises ValueError with the mend."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

from metadag.periods import Calendar, Span

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ]\s*(.+))?", re.ASCII | re.IGNORECASE)
_YEAR_LAST = re.compile(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}([T ].*)?")
_YEARS = range(1900, 2900)


@dataclass(frozen=True)
class Moment:
    """A typed date or timestamp. Which instant it means depends on the calendar that reads it."""

    value: datetime
    has_time: bool = False

    def unit(self, calendar: Calendar) -> Span:
        """The units that it names: those of its whole day, or the one that holds its time."""
        if self.has_time and (calendar.grain == "hour" or self.value.time() != time()):
            start = calendar.instant(self.value)
            return calendar.floor(start), calendar.shift(start, 1)
        # Tools write plain dates as midnight UTC, so a midnight names its date in any zone.
        start = calendar.instant(self.value.replace(tzinfo=None))
        return calendar.floor(start), calendar.ceil(calendar.add_days(start, 1))

    def __str__(self) -> str:
        return self.value.isoformat(" ") if self.has_time else self.value.date().isoformat()


def read_moment(typed: object) -> Moment:
    if isinstance(typed, Moment):
        return typed
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(typed).strip())
    if _YEAR_LAST.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is ambiguous: the day or the month could come first. Write it as YYYY-MM-DD")
    match = _YEAR_FIRST.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:60]!r} is not a date. Write it as YYYY-MM-DD")
    year, month, day, clock = match.groups()
    try:
        at = _read_time(clock) if clock else time()
        value = datetime.combine(datetime(int(year), int(month), int(day)), at)
    except ValueError as error:
        raise ValueError(f"{text[:60]!r} is not a real date ({error}). Write it as YYYY-MM-DD") from None
    if value.year not in _YEARS:
        raise ValueError(f"{text!r} is outside the years {_YEARS[0]} to {_YEARS[-1]}. Check the year")
    return Moment(value, has_time=bool(clock))


def _read_time(text: str) -> time:
    return time.fromisoformat(re.sub(r"^(\d):", r"0\1:", text).upper().replace("UTC", "Z").replace(" ", ""))


def read_count(typed: object) -> int:
    # Three zeros may follow a thousands separator.
    match = re.fullmatch(r"([+-]?\d{1,12})(\.00?)?", str(typed).strip(), re.ASCII)
    if not match:
        raise ValueError(f"{typed!r} is not a whole number. Write one, such as 30")
    return int(match[1])


def read_word(typed: object) -> object:
    return typed.strip().lower() if isinstance(typed, str) else typed


def is_on(typed: object) -> bool:
    """For keys whose other values may be the project's own, and so are no error."""
    return str(typed).strip().lower() in ("true", "yes", "on", "1")


def read_zone(typed: object) -> str:
    zones, text = _zones(), str(typed).strip().lower()
    if text not in zones:
        near = near_miss(text, zones)
        mend = f"Did you mean {zones[near]}?" if near else "Use an IANA name, such as Europe/Berlin"
        raise ValueError(f"{typed!r} is not a time zone. {mend}")
    return zones[text]


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def is_blank(typed: object) -> bool:
    """Empty form fields and YAML keys without a value count as absent."""
    return typed is None or (isinstance(typed, str) and not typed.strip())


def near_miss(typed: object, known: Iterable[str]) -> str | None:
    """The known name that `typed` most likely stands for."""

    def words(name: str) -> str:
        return "_".join(sorted(re.split(r"[-_ ]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower())))

    names, text = list(known), str(typed)
    reordered = [name for name in names if words(name) == words(text)]
    return next(iter(reordered or get_close_matches(text.strip().lower(), names, n=1, cutoff=0.8)), None)
