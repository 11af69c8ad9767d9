"""Finding the days on which a test fails, and how many rows do."""

import logging
from collections import deque
from collections.abc import Callable

from metadag.errors import WarehouseError
from metadag.ledger.events import Rows, Verdict
from metadag.periods import NO_DAYS, Span, Spans
from metadag.planning import assertions
from metadag.planning.state import ProjectState
from metadag.project.nodes import Assertion
from metadag.warehouse.runner import Outcome

log = logging.getLogger("metadag")

_MOST_HALVINGS = 100
_YEARS_TO_PIN = 30


def failure(
    state: ProjectState, test: Assertion, outcome: Outcome, window: Spans | None, new: Spans = NO_DAYS
) -> Verdict:
    """The verdict of a test that has failed on the window, or where that is None on the whole table.

    `new` are days that it has seen, though they are not recorded as built.
    """
    if not window or not outcome.fails_on:
        return assertions.judge(state, test, whole=True).but(other_rows=outcome.rows)
    fails_on, subject = outcome.fails_on, state.project.subjects(test)[0]
    calendar = state.project.calendar(subject)
    today = calendar.shift(state.request.now(calendar), 1)
    known = new | Spans.union(state.built(origin) for origin in state.batched_shown(subject))
    known = known or Spans.between(calendar.add_days(today, -366 * _YEARS_TO_PIN), today)
    days = window & calendar.widen(known)
    # What is accepted is counted as it was then, wherever the halving would cut it now.
    accepted = [one.days for one in state.history(subject).accepted if one.test == test.id and one.days]
    parts = [[span] for span in accepted] + [list(calendar.units(Spans([span]))) for span in days - Spans(accepted)]
    try:
        counts = _bisect(parts, lambda days: fails_on(days, False))
        pinned = Spans((start, end) for start, end, _ in counts)
        other_rows = fails_on(window - pinned, True)
    except WarehouseError as error:
        log.warning("The days on which %s fails could not be found. %s", state.project.label(test), error)
        return failure(state, test, outcome, None)
    verdict = assertions.judge(state, test, pinned, whole=not pinned or bool(other_rows))
    return verdict.but(failing_rows=counts, other_rows=other_rows)


def _bisect(parts: list[list[Span]], fails_on: Callable[[Spans], int]) -> Rows:
    """When the halvings run out, whole ranges are pinned: too many days, but never too few."""
    queue, counts, halvings = deque(parts), [], 0
    while queue:
        if not (rows := fails_on(Spans(part := queue.popleft()))):
            continue
        if len(part) == 1 or halvings == _MOST_HALVINGS:
            counts.append((part[0][0], part[-1][1], rows))
        else:
            queue += [part[: len(part) // 2], part[len(part) // 2 :]]
            halvings += 1
    return sorted(counts)
