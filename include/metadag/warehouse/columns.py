"""SQL over a date or timestamp column that does not depend on the database session's time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from metadag.periods import Calendar, Spans, is_bound

TimeType = Literal["date", "timestamp", "timestamptz"]


def time_type(reported: str) -> TimeType | None:
    """From the type's name as a driver reports it."""
    name = reported.lower()
    if name == "date":
        return "date"
    if not name.startswith(("timestamp", "datetime")):
        return None
    return "timestamptz" if "with time zone" in name or (name.endswith("tz") and "ntz" not in name) else "timestamp"


@dataclass(frozen=True)
class TimeColumn:
    """A date, or a timestamp without a zone, holds the wall clock of the calendar's zone."""

    name: str
    type: TimeType
    calendar: Calendar

    def literal(self, moment: datetime) -> str:
        if self.type == "timestamptz":
            return f"cast('{moment.astimezone(UTC).isoformat(' ')}' as timestamp with time zone)"
        wall = moment.replace(tzinfo=None)
        return f"date '{wall.date()}'" if self.type == "date" else f"timestamp '{wall.isoformat(' ')}'"

    def within(self, days: Spans, or_null: bool = False) -> str:
        """On literals, so that the warehouse can prune."""
        daily = Calendar("day", self.calendar.timezone)
        terms = []
        for span in days:
            bounds = [
                f"{self.name} {operator} {self.literal(daily.local(daily.ceil(at) if self.type == 'date' else at))}"
                for operator, at in zip((">=", "<"), span, strict=True)
                if is_bound(at)
            ]
            terms.append(f"({' and '.join(bounds) or f'{self.name} is not null'})")
        terms += [f"{self.name} is null"] if or_null else []
        return f"({' or '.join(terms) or '1 = 0'})"

    @property
    def bucket(self) -> str:
        """An expression whose every value lies in one unit. `unit_of` says in which."""
        if self.type == "date":
            return self.name
        if self.calendar.grain != "hour":
            zone = f" at time zone '{self.calendar.timezone}'" if self.type == "timestamptz" else ""
            return f"cast({self.name}{zone} as date)"
        if self.type == "timestamp":
            return f"date_trunc('hour', {self.name})"
        on_utc_hours = self.calendar.floor(_ANY_UTC_HOUR) == _ANY_UTC_HOUR
        return f"date_trunc('{'hour' if on_utc_hours else 'minute'}', {self.name} at time zone 'UTC')"

    def unit_of(self, bucket: str) -> int:
        moment = datetime.fromisoformat(bucket)
        if self.type == "timestamptz" and self.calendar.grain == "hour":
            return self.calendar.floor(int(moment.replace(tzinfo=UTC).timestamp()))
        # A wall-clock hour that occurs twice is written by the second one's window.
        return self.calendar.floor(self.calendar.instant(moment.replace(fold=int(self.calendar.grain == "hour"))))


_ANY_UTC_HOUR = int(datetime(2020, 1, 1, tzinfo=UTC).timestamp())
