"""Planning a batched model, and building one task's share of the plan."""

import logging
import math
from itertools import islice
from typing import Any

from metadag.errors import InputError, WarehouseError
from metadag.execution import selection, sources, views
from metadag.execution.gating import catch_up, describe, raise_if_blocked
from metadag.execution.links import link_readers
from metadag.execution.reconcile import reconcile, require_inputs
from metadag.execution.run import Run
from metadag.execution.testing import run_unit_tests
from metadag.execution.writing import StartOver, write
from metadag.ledger.events import Days, Stored
from metadag.periods import MAX_TIME, MIN_TIME, NO_DAYS, Spans
from metadag.planning import assertions, corrections, planner
from metadag.planning.gate import Hold
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node

log = logging.getLogger("metadag")

_MOST_LEADS = 3

REASONS = {
    "missing": "never built, or its build did not finish",
    "failed": "a test failed on it, or on a view or table that reads it",
    "stale": "what it read has been written again",
    "requested": "this run asks for it",
    "incomplete": "it was not over when it was built",
    "lookback": "within the lookback",
    "empty": "it came out empty",
}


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
        return self.model_dump(mode="json")


def plan(run: Run, node: Node, most_tasks: int) -> list[Batch]:
    sources.watch(run, run.project.inputs(node))
    with run.writing(node):
        reconcile(run, node)
        run.record(
            node, [*corrections.full_refresh(run.state(), node), *corrections.description(node, run.stored(node))]
        )
        state = run.state()
        views.require(run, state, run.project.inputs(node))
        planned = planner.plan(state, node)
        catch_up(run, state, node, planned.holds)
        _explain(state, planned)
        fatal = planner.fatal(state, node, planned.holds)
        raise_if_blocked(state, node, [hold for hold in planned.holds if hold not in fatal or not planned.batches])
        if planned.batches:
            require_inputs(run, node)
            link_readers(run, node)
            run_unit_tests(run, node)
        planned_at, in_order = state.history(node).head, _is_in_order(state, node)
    for hold in fatal:
        log.error("%s", describe(node, hold))

    # Past Airflow's limit on mapped tasks, each task takes several batches.
    size = math.ceil(len(planned.batches) / max(most_tasks - bool(fatal), 1)) or 1
    shares = [Spans(planned.batches[offset : offset + size]) for offset in range(0, len(planned.batches), size)]
    everything = Spans.union(shares)
    # The days that can be built are. One more task stands for those that cannot, and fails with the cause.
    held = Spans.union(hold.days for hold in fatal)
    batches = []
    for days in (*shares, held) if held else shares:
        earlier = everything & Spans.between(MIN_TIME, days.start) if in_order else NO_DAYS
        label = node.batching.calendar.label((days.start, days.end))
        certain = (planned.certain | held) & (earlier | days)
        batches.append(
            Batch(
                label=label,
                days=days,
                earlier=earlier,
                certain=certain,
                planned_at=planned_at,
                clears=run.request.clears,
            )
        )
    if node.batching.max_active_batches > 1 and not in_order and len(shares) > 1:
        _lead(run, node, batches[: min(len(shares), _MOST_LEADS)])
    return batches


def _is_in_order(state: ProjectState, node: Node) -> bool:
    return state.is_ordered(node) or node.strategy.in_date_order


def _lead(run: Run, node: Node, batches: list[Batch]) -> None:
    """Creating the table, adding a column and granting cannot race, so one batch is built before any other starts."""
    for batch in batches:
        log.info("Building %s alone, before the other batches start.", batch.label)
        try:
            build(run, node, batch)
            return
        except (WarehouseError, InputError) as error:
            if batch is batches[-1]:
                raise
            log.warning("%s", error)


def _has_been_led(run: Run, node: Node, batch: Batch) -> bool:
    """After a clear the model may have changed, so its batches take turns."""
    request = run.request
    # What a hook changes is found by comparing the whole table, which other batches must then leave alone.
    if node.hooks_write:
        return False
    if node.batching.max_active_batches == 1 or request.clears != batch.clears or run.is_unbuilt(node):
        return False
    state = run.state()
    led = state.days(node, lambda day: day.seq > batch.planned_at and day.code == node.code)
    return bool(led) and not _is_in_order(state, node)


def _explain(state: ProjectState, planned: planner.Plan) -> None:
    node, calendar = planned.node, planned.node.batching.calendar
    for line in selection.describe(selection.days_left_out(state.project, state.request, [node.id])):
        log.warning("%s", line)
    due = calendar.describe(state.due(node)) or "no day yet"
    log.info("%s: due are %s. %d batch(es) to build.", node.name, due, len(planned.batches))
    for reason, days in planned.reasons.items():
        if days:
            log.info("  %s: %s (%s)", reason, calendar.describe(days, most=50), REASONS[reason])
    for test, days in assertions.dropped_failures(state, node, state.project.showing(node)).items():
        log.warning(
            "The test %s is gone, so its failure is dropped. %s %s is built once more, and then passes without it.",
            *(test, node.name, calendar.describe(days)),
        )


def build(run: Run, node: Node, batch: Batch) -> None:
    """Builds what is still needed of the batch's days, and the later days whose rows that overwrites."""
    calendar, inputs = node.batching.calendar, run.project.inputs(node)
    finished, held, jointly = NO_DAYS, list[Hold](), _has_been_led(run, node, batch)
    with views.sparing_other_views(run, node):
        while True:
            with run.writing(node, jointly):
                if not finished and not jointly:
                    # A first batch would otherwise recreate a dropped table, and hide the loss from the next plan.
                    reconcile(run, node)
                    run.record(node, corrections.description(node, run.stored(node)))
                state = run.state()
                views.require(run, state, inputs)
                if run.request.clears != batch.clears:
                    require_inputs(run, node)
                if not (days := _next_days(state, node, batch, finished, held, jointly)):
                    break
                holds = planner.gate(state, node, days)
                catch_up(run, state, node, holds)
                held += holds
                finished |= (blocked := Spans.union(hold.days for hold in holds))
                try:
                    for window in (days - blocked).items[:1]:
                        write(run, state, node, window, jointly)
                        finished |= Spans([window])
                except StartOver:
                    jointly = False
                if not _next_days(run.state(), node, batch, finished, held, jointly):
                    break
    if dropped := batch.days - finished:
        log.info("%s %s needs no build any more.", node.name, calendar.describe(dropped))
    raise_if_blocked(run.state(), node, held)


def _next_days(
    state: ProjectState, node: Node, batch: Batch, finished: Spans, held: list[Hold], jointly: bool
) -> Spans:
    """The oldest window that is left for this task."""
    left = _still_needed(state, node, batch) - finished
    if not jointly:
        left |= _overwritten(state, node, batch) - Spans.union(hold.days for hold in held)
    return Spans(islice(node.batching.calendar.batches(left, planner.batch_days(state, node)), 1))


def _overwritten(state: ProjectState, node: Node, batch: Batch) -> Spans:
    """The later days whose rows a batch of this run has overwritten. An ordered model's plan has them anyway."""
    if state.is_ordered(node):
        return NO_DAYS
    run, later = state.request.run, Spans.between(batch.days.start, MAX_TIME) & node.batching.range
    days = state.history(node).days
    return later & days.where(lambda day: day.status != "built" and day.run == run and day.write > day.seq > 0)


def _still_needed(state: ProjectState, node: Node, batch: Batch) -> Spans:
    request, traits = state.request, state.history(node).traits
    if state.is_ordered(node) and not node.batching.ordered and traits.ordered_since > batch.planned_at:
        # A batch has found since that the model reads itself. The first task to learn that takes on the whole plan.
        planned = planner.plan(state, node)
        batch = batch.but(earlier=Spans(planned.batches), certain=planned.certain | batch.certain)
    # Whoever clears a task wants it done again. Otherwise a routine batch leaves what anybody built meanwhile.
    again = batch.days if request.clears > batch.clears else NO_DAYS
    done = state.days(node, lambda day: day.seq > batch.planned_at and (request.routine or day.run == request.run))
    unready = (state.missing(node) | state.stale(node)) & (batch.earlier | batch.days)
    return node.batching.calendar.widen((batch.certain - done) | unready | again)
