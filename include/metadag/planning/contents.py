"""What the days of a table hold, and where that is not what the ledger says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from metadag.caching import digest
from metadag.ledger.events import Described, Event, Rows
from metadag.ledger.history import History
from metadag.periods import Span, Spans


@dataclass(frozen=True)
class Contents:
    """What one look at some days has found. A day without rows is left out."""

    rows: Mapping[Span, int]
    fingerprints: Mapping[Span, int] = field(default_factory=dict)
    """Empty where none was asked for, or the warehouse could not make them."""
    columns: tuple[str, ...] = ()
    """Those that they cover."""
    undated: int = 0
    """The fingerprint of the rows that have no day, if that was asked for."""

    def counts(self, days: Spans) -> Rows:
        """As the ledger stores them."""
        return [(*day, rows) for day, rows in sorted(self.rows.items()) if Spans([day]) & days]

    def stored(self, days: Spans) -> dict[str, Any]:
        """The fields of a `WithFingerprints` event for these days."""
        found = [(*day, value) for day, value in sorted(self.fingerprints.items()) if Spans([day]) & days]
        return {"fingerprints": found, "columns": self._key} if found else {}

    def description(self, history: History) -> Iterator[Event]:
        """Notes the columns, if they are new."""
        if self.fingerprints and self._key not in history.traits.column_sets:
            yield Described(column_sets=history.traits.column_sets | {self._key: list(self.columns)})

    @property
    def _key(self) -> str:
        return digest(self.columns)[:8]

    def differing(self, history: History, days: Spans, trusts_counts: bool) -> Spans:
        """The days that are not as recorded. Without a fingerprint on both sides that is all, unless counts will do."""
        pieces = (piece for span in days for piece in history.days.overlapping(*span))
        recorded = {(start, end): day for start, end, day in pieces if day.rows}
        found = []
        for span in recorded.keys() | self.rows.keys():
            old, new = recorded[span].fingerprint if span in recorded else 0, self.fingerprints.get(span)
            is_counted_alike = span in recorded and recorded[span].rows == self.rows.get(span)
            if not (is_counted_alike and (old == new if old and new else trusts_counts)):
                found.append(span)
        return Spans(found) & days
