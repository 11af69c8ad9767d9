"""Planning a batched model, and building one task's share of the plan."""

import logging
import math
from dataclasses import dataclass
from typing import Any

from metadag.errors import WarehouseError
from metadag.execution import sources, views
from metadag.execution.links import link_readers
from metadag.execution.run import Run
from metadag.execution.testing import run_unit_tests
from metadag.execution.whole import describe, settle, turn
from metadag.periods import DAWN, NEVER, Span, Spans
from metadag.planning import planner, truth
from metadag.planning.facts import Facts
from metadag.planning.gate import Hold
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


@dataclass(frozen=True)
class Batch:
    """One mapped task's work. It travels as an XCom, so a retry keeps its dates."""

    label: str
    days: Spans
    earlier: Spans
    """For an ordered model, the plan's days before these. Airflow runs mapped tasks in any order."""
    certain: Spans
    planned_at: int
    """The model's newest ledger event when the plan was made."""
    clears: int

    def to_json(self) -> dict[str, Any]:
        return {key: [list(span) for span in v] if isinstance(v, Spans) else v for key, v in vars(self).items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Batch":
        spans: dict[str, Any] = {key: Spans(data[key]) for key in ("days", "earlier", "certain")}
        return cls(**{**data, **spans})


def plan(run: Run, node: Node, most_tasks: int) -> list[Batch]:
    sources.watch(run, run.project.inputs(node))
    with run.writing(node):
        _reconcile(run, node)
        run.record(node, truth.full_refresh(run.facts(), node))
    with turn(run, node, lambda facts: planner.plan(facts, node).holds) as (facts, _):
        planned = planner.plan(facts, node)
        _explain(facts, planned)
        fatal = planner.fatal(facts, node, planned.holds)
        settle(facts, node, [hold for hold in planned.holds if hold not in fatal or not planned.batches])
        if planned.batches:
            run.require_inputs(node)
            link_readers(run, node)
            run_unit_tests(run, node)
        planned_at = facts.history(node).head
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
        earlier = everything & Spans.between(DAWN, days.start) if node.batching.ordered else NEVER
        label = node.batching.calendar.label((days.start, days.end))
        certain = (planned.certain | held) & (earlier | days)
        batches.append(Batch(label, days, earlier, certain, planned_at, run.request.clears))
    if _is_parallel(node) and len(shares) > 1:
        _lead(run, node, batches[: min(len(shares), _MOST_LEADS)])
    return batches


def _is_parallel(node: Node) -> bool:
    return node.batching.max_active_batches > 1 and not node.batching.ordered


def _lead(run: Run, node: Node, batches: list[Batch]) -> None:
    """Creating the table, adding a column and granting cannot race, so one batch is built before any other starts."""
    for batch in batches:
        log.info("Building %s alone, before the other batches start.", batch.label)
        try:
            build(run, node, batch)
            return
        except WarehouseError as error:
            if batch is batches[-1]:
                raise
            log.warning("%s", error)


def _has_been_led(run: Run, node: Node, batch: Batch) -> bool:
    """After a clear the model may have changed, so its batches take turns."""
    request = run.request
    if not _is_parallel(node) or request.clears != batch.clears or run.is_unbuilt(node):
        return False
    return bool(run.facts().days(node, lambda day: day.seq > batch.planned_at and day.code == node.code))


def _explain(facts: Facts, planned: planner.Plan) -> None:
    node, calendar = planned.node, planned.node.batching.calendar
    due = calendar.describe(facts.due(node)) or "no day yet"
    log.info("%s: due are %s. %d batch(es) to build.", node.name, due, len(planned.batches))
    for reason, days in planned.reasons.items():
        if days:
            log.info("  %s: %s (%s)", reason, calendar.describe(days, most=50), REASONS[reason])


def _reconcile(run: Run, node: Node) -> None:
    run.site.ledger.forget()
    drafts = run.discrepancies(node, run.site.ledger.read([node.key])[node.key])
    if drafts and drafts[0][0] == "adopted":
        log.info("%s has a table but no record. Adopting the days that have rows.", node.name)
    elif drafts:
        lost = node.batching.calendar.describe(Spans(drafts[0][1]["days"]))
        log.warning("%s was dropped or cut back outside metadag. These days are missing again: %s.", node.name, lost)
    run.record(node, drafts)
    run.record(node, truth.links(run.facts(), node))


def build(run: Run, node: Node, batch: Batch) -> None:
    if not _build(run, node, batch, may_join=True):
        _build(run, node, batch, may_join=False)


def _build(run: Run, node: Node, batch: Batch, may_join: bool) -> bool:
    """False if it set out beside other batches and then found that the table has to be replaced."""
    calendar = node.batching.calendar
    finished, held = NEVER, list[Hold]()
    if not (jointly := may_join and _has_been_led(run, node, batch)):
        # A first batch would otherwise recreate a dropped table, and hide the loss from the next plan.
        with run.writing(node):
            _reconcile(run, node)

    def next_days(facts: Facts) -> Spans:
        left = _still_needed(facts, node, batch) - finished
        return Spans([next(calendar.batches(left, planner.batch_days(facts, node)))]) if left else NEVER

    with views.sparing_other_views(run, node):
        while (batch.earlier | batch.days) - finished:
            with turn(run, node, lambda facts: planner.gate(facts, node, next_days(facts)), jointly) as (facts, holds):
                if jointly and facts.history(node).recreate:
                    return False
                if not (days := next_days(facts)):
                    break
                held += holds
                finished |= Spans.union(hold.days for hold in holds)
                if free := days - finished:
                    _write(run, facts, node, free.items[0])
                    finished |= Spans(free.items[:1])
    if dropped := batch.days - finished:
        log.info("%s %s needs no build any more.", node.name, calendar.describe(dropped))
    settle(run.facts(), node, held)
    return True


def _still_needed(facts: Facts, node: Node, batch: Batch) -> Spans:
    request = facts.request
    # Whoever clears a task wants it done again. Otherwise a routine batch leaves what anybody built meanwhile.
    again = batch.days if request.clears > batch.clears else NEVER
    done = facts.days(node, lambda day: day.seq > batch.planned_at and (request.routine or day.run == request.run))
    unready = (facts.missing(node) | facts.stale(node)) & (batch.earlier | batch.days)
    return node.batching.calendar.widen((batch.certain - done) | unready | again)


def _write(run: Run, facts: Facts, node: Node, window: Span) -> None:
    days, recreate = Spans([window]), facts.history(node).recreate
    # Taken before the build, which may read later writes but never earlier ones.
    detail = planner.built_detail(facts, node, window)
    run.record(node, [("began", {"days": days.items})])
    run.site.dbt.build(node, window, recreate)
    rows = run.site.tables.count_rows(node, days)
    run.record(node, [("built", {**detail, "rows": planner.counted_units(node.batching.calendar, rows)})])
    log.info("Built %s %s: %s rows.", node.name, node.batching.calendar.label(window), f"{sum(rows.values()):,}")
