"""One task's share of a plan, and which window it builds next."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from metadag.ledger.events import Days, Stored
from metadag.periods import MAX_TIME, NO_DAYS, Spans
from metadag.planning import closing, planner, shrinking
from metadag.planning.gate import Hold
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node


class Batch(Stored):
    """One mapped task's work. It travels as an XCom, so a retry keeps its dates."""

    label: str
    days: Days
    earlier: Days
    """For a model that is built in date order, the plan's days before these. Airflow runs mapped tasks in any order."""
    certain: Days
    planned_at: int
    """The model's newest ledger event when the plan was made."""
    clears: int

    def to_json(self) -> dict[str, Any]:
        """The XCom's value."""
        return self.model_dump(mode="json")


@dataclass
class Progress:
    """How far a task has got with its batch."""

    batch: Batch
    jointly: bool
    """Whether it shares the model's lock with the run's other batches."""
    finished: Spans = NO_DAYS
    """The days that it has built, or that the gate has held."""
    held: list[Hold] = field(default_factory=list)


def next_days(state: ProjectState, node: Node, progress: Progress) -> Spans:
    """The oldest window that is left for the task."""
    left = _still_needed(state, node, progress.batch) - progress.finished
    if not progress.jointly:
        given_up = _withheld_since(state, node, progress.batch) | Spans.union(hold.days for hold in progress.held)
        left |= _overwritten(state, node, progress.batch) - given_up
    calendar, left = node.batching.calendar, left - closing.unwritable(state, node)
    # dbt's later microbatches expect the table to have the rows of its earlier ones.
    is_single = node.microbatch and (state.project.tests_aside(node) or shrinking.guarded(state, node, left))
    return Spans(
        islice(calendar.units(left) if is_single else calendar.batches(left, planner.batch_days(state, node)), 1)
    )


def is_in_order(state: ProjectState, node: Node) -> bool:
    """Whether the model's batches have to run oldest first."""
    return state.is_ordered(node) or node.strategy.in_date_order


def _withheld_since(state: ProjectState, node: Node, batch: Batch) -> Spans:
    """The days that a batch of the same plan has withheld."""
    own = (one for one in state.history(node).withheld if one.run == state.request.run)
    return Spans.union(one.days for one in own if one.seq > batch.planned_at)


def _overwritten(state: ProjectState, node: Node, batch: Batch) -> Spans:
    """The later days whose rows a batch of this run has overwritten. An ordered model's plan has them anyway."""
    if state.is_ordered(node):
        return NO_DAYS
    days, later = state.history(node).days, Spans.between(batch.days.start, MAX_TIME) & node.batching.range
    unbuilt = [
        piece for span in later & days.where(lambda day: day.status != "built") for piece in days.overlapping(*span)
    ]
    run = state.request.run
    return later & Spans((start, end) for start, end, day in unbuilt if day.run == run and day.write > day.seq > 0)


def _still_needed(state: ProjectState, node: Node, batch: Batch) -> Spans:
    request, history = state.request, state.history(node)
    if state.is_ordered(node) and not node.batching.ordered and history.traits.ordered_since > batch.planned_at:
        # A batch has found since that the model reads itself. The first task to learn that takes on the whole plan.
        planned = planner.plan(state, node)
        batch = batch.but(earlier=Spans(planned.batches), certain=planned.certain | batch.certain)
    # Whoever clears a task wants it done again. Otherwise a routine batch leaves what anybody built meanwhile.
    again = batch.days if request.clears > batch.clears else NO_DAYS
    done = state.built(node) & history.days.built_after(batch.planned_at)
    done = done if request.routine else done & history.days.of_run(request.run)
    unready = (state.missing(node) | state.stale(node)) & (batch.earlier | batch.days)
    tried = _withheld_since(state, node, batch)
    return node.batching.calendar.widen((((batch.certain - done) | unready) - tried) | again)
