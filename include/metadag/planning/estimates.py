"""How long a model's batches will take, by how long its last ones did."""

from collections.abc import Iterable
from statistics import fmean, linear_regression

from metadag.ledger.history import History
from metadag.periods import Span


def pace(history: History) -> tuple[float, float] | None:
    """The seconds that any batch takes, and those for each second that it covers. None before the first batch."""
    if not history.durations:
        return None
    covered, took = zip(*history.durations, strict=True)
    # Batches of one size, but for a change of the clocks, cannot tell the two apart.
    if max(covered) > 1.5 * min(covered):
        slope, fixed = linear_regression(covered, took)
        if fixed >= 0:
            return (fixed, slope) if slope > 0 else (fmean(took), 0)
    return 0, sum(took) / sum(covered)


def seconds(history: History, batches: Iterable[Span]) -> float | None:
    """For these batches, one after another."""
    found = pace(history)
    return found and round(sum(found[0] + found[1] * (end - start) for start, end in batches), 1)
