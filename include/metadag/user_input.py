"""Reading dates, numbers and names as people type them. Each reader raises ValueError with the mend."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

from metadag.periods import Calendar, Span

MOST_DAYS = 10_000
"""The most that any key which counts days may have."""
_LONGEST_REASON = 1000
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ]\s*(.+))?", re.ASCII | re.IGNORECASE)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DAY, _MONTH, _GAP = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,})", r"[-/., ]"
_YEAR, _CLOCK = r"(?P<year>\d{4}|\d\d)", r"(?:,?[T ](?P<clock>.+))?"
# The macro _year_first in the dbt package reads the same spellings.
_OTHER_ORDERS = (
    rf"{_DAY}(?: of)?{_GAP}*{_MONTH}{_GAP}*{_YEAR}{_CLOCK}",
    rf"{_MONTH}{_GAP}*{_DAY}{_GAP}+{_YEAR}{_CLOCK}",
    rf"(?P<year>\d{{4}}){_GAP}*{_MONTH}{_GAP}*{_DAY}{_CLOCK}",
    rf"(?P<day>\d{{1,2}})[-/.](?P<month>\d{{1,2}})[-/.]{_YEAR}{_CLOCK}",
)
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
    """A date or timestamp in any common spelling. One that could mean two dates is refused."""
    if isinstance(typed, Moment):
        return typed
    text = " ".join(str(typed).split())
    first_word, _, rest = text.partition(" ")
    weekday = _number_of(first_word.rstrip(".,"), _WEEKDAYS)
    match = _YEAR_FIRST.fullmatch(_year_first(rest if weekday else text))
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
    if weekday and weekday != value.isoweekday():
        actual = _WEEKDAYS.split()[value.weekday()].title()
        raise ValueError(f"{text[:60]!r} contradicts itself: {value.date()} is a {actual}. Write it as YYYY-MM-DD")
    return Moment(value, has_time=bool(clock))


def _year_first(text: str) -> str:
    """A date in another order, or with its month's English name, as year-month-day. Other text is left as it is."""
    match = next(filter(None, (re.fullmatch(order, text, re.ASCII | re.IGNORECASE) for order in _OTHER_ORDERS)), None)
    if not match:
        return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    is_named, day = match["month"].isalpha(), int(match["day"])
    month = _number_of(match["month"], _MONTHS) if is_named else int(match["month"])
    if month is None:
        return text
    if len(match["year"]) < 4:
        raise ValueError(f"{text[:60]!r} is ambiguous: the year could come first or last. Write it as YYYY-MM-DD")
    if not is_named and day != month and max(day, month) <= 12:
        raise ValueError(f"{text[:60]!r} is ambiguous: the day or the month could come first. Write it as YYYY-MM-DD")
    if month > 12:
        day, month = month, day
    return f"{match['year']}-{month}-{day} {match['clock'] or ''}".strip()


def _number_of(word: str, names: str) -> int | None:
    """The place, from 1, of the name that begins with a word of three letters or more."""
    numbers = (number for number, name in enumerate(names.split(), 1) if name.startswith(word.lower()))
    return next(numbers, None) if len(word) >= 3 else None


def _read_time(text: str) -> time:
    padded = re.sub(r"^(\d):", r"0\1:", text).upper()
    return time.fromisoformat(re.sub("UTC|GMT$", "Z", padded).replace(" ", ""))


def read_count(typed: object) -> int:
    """A whole number, which may be given as text, or as `30.0`."""
    # Three zeros may follow a thousands separator.
    match = re.fullmatch(r"([+-]?\d{1,12})(\.00?)?", str(typed).strip(), re.ASCII)
    if not match:
        raise ValueError(f"{typed!r} is not a whole number. Write one, such as 30")
    return int(match[1])


def read_word(typed: object) -> object:
    """Text in lower case, without the space around it. Any other value is left as it is."""
    return typed.strip().lower() if isinstance(typed, str) else typed


def is_on(typed: object) -> bool:
    """Whether it says true, yes, on or 1. Any other value may be the project's own, and so is no error."""
    return str(typed).strip().lower() in ("true", "yes", "on", "1")


def read_zone(typed: object) -> str:
    """The IANA name of a time zone, which may be typed in any case."""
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
    """Whether a value counts as absent, as an empty form field and a YAML key without a value do."""
    return typed is None or (isinstance(typed, str) and not typed.strip())


def one_line(typed: object) -> str:
    """As one line of printable text."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in str(typed or "")).split())


def read_reason(typed: object) -> str:
    """Why a failure is accepted, as one line of printable text."""
    reason = one_line(typed)
    if not any(map(str.isalnum, reason)):
        raise ValueError('Say why the failure may flow on, as in "The vendor resends this day in March"')
    if len(reason) > _LONGEST_REASON:
        raise ValueError(f"It has {len(reason):,} characters. Keep it within {_LONGEST_REASON:,}")
    return reason


def near_miss(typed: object, known: Iterable[str]) -> str | None:
    """The known name that `typed` most likely stands for."""

    def words(name: str) -> str:
        return "_".join(sorted(re.split(r"[-_ ]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower())))

    names, text = list(known), str(typed)
    reordered = [name for name in names if words(name) == words(text)]
    return next(iter(reordered or get_close_matches(text.strip().lower(), names, n=1, cutoff=0.8)), None)
