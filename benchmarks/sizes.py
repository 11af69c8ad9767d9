"""How large each benchmark is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    repeats: int
    """Measurements in a median, after one that is discarded."""
    task_models: tuple[int, ...]
    """The projects in which a batch task is set beside Cosmos's."""
    imported_models: int
    daily_models: int
    table_rows: int
    hourly_days: int
    """The days of history of the one hourly model."""
    ledger_models: int
    ledger_days: int
    command_days: int
    waiting_batches: int
    wait_seconds: int


FULL = Sizes(
    repeats=3,
    task_models=(10, 500),
    imported_models=1000,
    daily_models=30,
    table_rows=10_000_000,
    hourly_days=3653,
    ledger_models=1000,
    ledger_days=1096,
    command_days=91,
    waiting_batches=12,
    wait_seconds=5,
)
SMOKE = Sizes(
    repeats=1,
    task_models=(4,),
    imported_models=10,
    daily_models=4,
    table_rows=20_000,
    hourly_days=10,
    ledger_models=6,
    ledger_days=60,
    command_days=2,
    waiting_batches=3,
    wait_seconds=1,
)
