"""The events that stand for all of a relation's earlier ones."""

import base64
import struct
import sys
import zlib
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from operator import sub
from typing import Any

from pydantic import Field

from metadag.ledger.days import Condition, Day, DayRecords, numbers, shared_condition
from metadag.ledger.events import (
    Acceptance,
    Days,
    Described,
    Event,
    Rows,
    Scan,
    Seen,
    ShrunkDay,
    Stored,
    Verdict,
    WithheldFailure,
)
from metadag.ledger.history import Build, History, WholeFingerprint
from metadag.periods import NO_DAYS

_NUMBERS = ("starts", "ends", "writes", "seqs", "times")


class _StoredHistory(Event):
    """The fields of `History` that both events store as they are."""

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


class Summary(_StoredHistory):
    """What release 0.1.0 writes in place of a checkpoint."""

    kind = "summary"
    days: list[tuple[int, int, Day]]


class Checkpoint(_StoredHistory):
    """Everything that is known of the relation."""

    kind = "checkpoint"
    days: str
    """`_Columns`, packed."""
    traits: Described
    broken: list[str] = Field(default_factory=list)
    accepted: list[Acceptance] = Field(default_factory=list)
    withheld: list[WithheldFailure] = Field(default_factory=list)
    reported: dict[str, str] = Field(default_factory=dict)
    accepted_by: list[str] = Field(default_factory=list)
    inputs: str = ""
    whole: WholeFingerprint | None = None
    durations: list[tuple[int, float]] = Field(default_factory=list)
    differing: Days = NO_DAYS
    shrunk: list[ShrunkDay] = Field(default_factory=list)
    passed_with: Rows = Field(default_factory=list)
    shrank: Days = NO_DAYS
    expired: Days = NO_DAYS
    unavailable: Days = NO_DAYS
    unready: Days = NO_DAYS
    ready: Days = NO_DAYS
    copied_ready: dict[str, Days] = Field(default_factory=dict)
    may_drop_closed: bool = False
    checked: Days = NO_DAYS
    checked_by: tuple[str, int] = ("", 0)


class _Columns(Stored):
    """`DayRecords`. Times and event numbers are each given as the difference from the one before."""

    starts: list[int]
    ends: list[int]
    writes: list[int]
    seqs: list[int]
    times: list[int]
    saw: dict[str, list[int]]
    rows: list[int]
    fingerprints: str = ""
    """In hex, eight bytes each with the lowest first."""
    runs: list[str]
    conditions: list[int]
    """Positions in `distinct`."""
    distinct: list[Condition]


def events_between_checkpoints(days: int) -> int:
    """A long history gets its checkpoints less often, which keeps the ledger linear in its events."""
    return max(50, days // 32)


def checkpoint(history: History) -> Checkpoint:
    """The event from which `read_checkpoint` gives this history again."""
    days = history.days
    positions = {condition: index for index, condition in enumerate(dict.fromkeys(days.conditions))}
    columns = _Columns(
        **{name: differences(getattr(days, name)) for name in _NUMBERS},
        saw={key: differences(column) for key, column in days.saw.items()},
        rows=days.rows.tolist(),
        fingerprints=struct.pack(f"<{len(days)}q", *days.fingerprints).hex() if any(days.fingerprints) else "",
        runs=days.runs,
        conditions=[positions[condition] for condition in days.conditions],
        distinct=list(positions),
    )
    fields = {name: getattr(history, name) for name in Checkpoint.model_fields}
    return Checkpoint(**fields | {"days": pack(columns.model_dump_json())})


def read_checkpoint(kind: str, head: int, detail: str) -> History:
    """The history that a checkpoint or a summary stores. Raises ValueError if the detail is damaged."""
    if kind == Summary.kind:
        summary = Summary.model_validate_json(detail)
        return History(head, **{**dict(summary), "days": DayRecords.of(summary.days)})
    stored = Checkpoint.model_validate_json(detail)
    columns = _Columns.model_validate_json(unpack(stored.days))
    count = len(columns.rows)
    distinct = [shared_condition(*condition) for condition in columns.distinct]
    days = DayRecords(
        **{name: _running_sums(getattr(columns, name)) for name in _NUMBERS},
        saw={key: _running_sums(column) for key, column in columns.saw.items()},
        rows=numbers(columns.rows),
        fingerprints=numbers(struct.unpack(f"<{count}q", bytes.fromhex(columns.fingerprints).ljust(8 * count, b"\0"))),
        # The same runs built most models, so their ids are kept once.
        runs=list(map(sys.intern, columns.runs)),
        conditions=list(map(distinct.__getitem__, columns.conditions)),
    )
    return History(head, **{**dict(stored), "days": days})


def differences(values: Sequence[int]) -> list[int]:
    """Each value less the one before it. They deflate far better than the values."""
    return list(map(sub, values, chain([0], values)))


def _running_sums(steps: Iterable[int]) -> Any:
    return numbers(list(accumulate(steps)))


def pack(text: str) -> str:
    """The text, deflated and in Base64."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(packed: str) -> str:
    """The text that `pack` was given. Raises ValueError if this is not what `pack` gave."""
    try:
        return zlib.decompress(base64.b64decode(packed)).decode()
    except zlib.error as error:
        raise ValueError(error) from None
