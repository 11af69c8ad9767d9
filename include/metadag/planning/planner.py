"""Which days of a batched model a run builds."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from metadag.errors import InputError
from metadag.ledger.events import BuiltBatch
from metadag.ledger.history import History
from metadag.periods import ALL_DAYS, MAX_TIME, NO_DAYS, Calendar, Span, Spans
from metadag.planning import assertions, closing, code, shrinking, withheld
from metadag.planning.gate import Hold, holds
from metadag.planning.request import Request
from metadag.planning.state import ProjectState, before, onwards
from metadag.project.nodes import Node, Role

MOST_BATCHES = 10_000
_PRESSING = ("differs", "missing", "changed", "stale", "requested")


@dataclass(frozen=True)
class Plan:
    """The batches of one model that a run is to build, and the holds on the days that it cannot build yet."""

    node: Node
    reasons: Mapping[str, Spans]
    """Why each day is to be built. No day has two reasons."""
    batches: list[Span]
    certain: Spans
    """The rest is built only if it has turned stale by its turn."""
    holds: list[Hold]

    def reason(self, batch: Span) -> str:
        """The weightiest reason of any of its days."""
        return next(reason for reason, days in self.reasons.items() if days & Spans([batch]))


def batch_days(state: ProjectState, node: Node) -> int:
    """The most days in one batch: the conf's `batch_days`, or else the model's `days_max`."""
    return state.request.conf.batch_days or node.batching.days_max


def plan(state: ProjectState, node: Node) -> Plan:
    """Finds the days of a batched model that the run needs, and cuts those that the gate allows into batches."""
    meta, (reasons, certain) = node.batching, _wanted(state, node)
    days = Spans.union(reasons.values())
    held = gate(state, node, days)
    free = days - Spans.union(hold.days for hold in held)
    batches = meta.calendar.batches(free, batch_days(state, node))
    if (most := meta.batches_per_run) and state.request.routine and not state.request.conf.full_refresh:
        batches = iter(_paced(state, node, list(batches), reasons, certain, most))
    chosen = list(islice(batches, MOST_BATCHES + 1))
    if len(chosen) > MOST_BATCHES:
        raise InputError(
            f"{node.name} would need more than {MOST_BATCHES:,} batches for {meta.calendar.describe(free)}. "
            f"Raise meta.incrementality.days_max in {node.file} or the conf batch_days, or ask for fewer days."
        )
    later, free = free - Spans(chosen), Spans(chosen)
    if later:
        held.append(Hold(later, "unbuilt", f"its batches_per_run of {most} leaves that for a later run"))
    return Plan(node, {reason: days & free for reason, days in reasons.items()}, chosen, certain & free, held)


def wanted(state: ProjectState, node: Node) -> Spans:
    """The days that the run would build if nothing held them."""
    return Spans.union(_wanted(state, node)[0].values())


def _wanted(state: ProjectState, node: Node) -> tuple[dict[str, Spans], Spans]:
    """The days by their reason, and those of them that are certain to be needed."""
    meta, due = node.batching, state.due(node) - closing.unwritable(state, node)
    reasons: dict[str, Spans] = {}
    wanted = NO_DAYS
    for reason, days in _needs(state, node):
        reasons[reason] = (meta.calendar.with_repeats(meta.calendar.widen(days)) & due) - wanted
        wanted |= reasons[reason]
    certain = wanted
    if state.is_ordered(node) and not state.request.backfill:
        # A day may stay empty, withheld, shrunk or the same. What follows it is then not needed.
        later = (state.built(node) & due & onwards(wanted)) - wanted
        unchanged = withheld.days(state, node) | shrinking.days_of(shrinking.recorded(state, node))
        unchanged |= state.days(node, lambda day: day.columns) if meta.fingerprint else NO_DAYS
        certain |= later & onwards(wanted - reasons.get("empty", NO_DAYS) - unchanged)
        reasons["stale"] |= later
    return reasons, certain


def _paced(
    state: ProjectState, node: Node, batches: list[Span], reasons: Mapping[str, Spans], certain: Spans, most: int
) -> list[Span]:
    """The `most` batches to build first. Days that every run tries again must not keep the others from their turn."""
    if state.is_ordered(node) or node.strategy.in_date_order:
        ranks = [certain - reasons.get("empty", NO_DAYS)]
    else:
        batches, ranks = (
            batches[::-1],
            [Spans.union(reasons[name] for name in _PRESSING), reasons["failed"]],
        )
    return sorted(sorted(batches, key=lambda batch: [not Spans([batch]) & days for days in ranks])[:most])


def _needs(state: ProjectState, node: Node) -> Iterator[tuple[str, Spans]]:
    request, meta = state.request, node.batching
    calendar, due = meta.calendar, state.due(node)
    scope = request.scope(calendar)
    changed = Spans.union(code.changed(state, node).values()) & scope if request.conf.builds_changed_days else NO_DAYS
    yield "differs", state.history(node).differing & (scope if request.routine or request.conf.verify else NO_DAYS)
    if not request.routine:
        yield "requested", NO_DAYS if request.conf.retest else request.named_days(calendar)
        if state.project.tried and not request.conf.retest:
            unready = state.missing(node) | state.stale(node) | Spans.union(code.changed(state, node).values())
            yield "missing", _needed_for_trial(state, node) & unready
        yield "changed", changed
        stale = state.stale(node) & state.readers_of(node, scope) if request.conf.verify else NO_DAYS
        yield "stale", stale | (NO_DAYS if request.backfill else state.stale(node, by_run=request.run))
        return
    withheld_days = withheld.recorded(state, node)
    yield "missing", state.missing(node) - withheld_days
    size, built = batch_days(state, node), state.built(node)
    newest = Spans.between(calendar.add_days(built.end, -size), MAX_TIME) if built else NO_DAYS
    failed = assertions.to_rebuild(state, node, size) | withheld.to_rebuild(state, node, newest)
    yield "failed", failed | withheld_days | shrinking.days_of(shrinking.standing(state, node))
    yield "changed", changed
    yield "stale", state.stale(node)
    yield "requested", request.named_days(calendar)
    if request.historical or not due:
        return
    yield "incomplete", state.days(node, lambda day: day.partial)
    if meta.lookback:
        # Provisional days older than the lookback are those that an outage made it miss.
        yield "lookback", _recent(state, node, meta.lookback + 1) | state.days(node, lambda day: day.provisional)
    since = calendar.add_days(calendar.floor(request.now(calendar)), -meta.retry_empty_days)
    recent = state.days(node, lambda day: day.came_out_empty) & Spans.between(calendar.ceil(since), MAX_TIME)
    yield "empty", recent | _empty_at_the_end(state.history(node))


def _needed_for_trial(state: ProjectState, node: Node) -> Spans:
    """With `defer_to` and dates: those, and all days that the selected models below need in order to build them."""
    project, needed = state.project, dict[Node, Spans]()
    for other in reversed(project.in_order(project.below([node.id]) & project.tried)):
        if meta := other.incrementality:
            days = state.request.named_days(meta.calendar)
            for reader in (reader for reader in project.batched_readers(other) if needed.get(reader)):
                its = reader.batching
                read = its.calendar.widen(needed[reader], its.days_before, its.days_after)
                days |= ALL_DAYS if state.reads_all_of(reader, other) else meta.calendar.widen(read)
            days &= state.due(other)
            is_ordered = meta.ordered or (meta.may_be_ordered and other.reads_itself)
            needed[other] = meta.range & before(days.end) if days and is_ordered else days
    return needed.get(node, NO_DAYS)


def _empty_at_the_end(history: History) -> Spans:
    """Empty days that had no row after them when they were last tried, so their loader may just have been down.

    Rows that another run adds later must not settle them: that run may have failed on these days, or skipped them.
    """
    days = history.days
    empty = days.where(lambda day: day.came_out_empty and day.status == "built")
    spans, first_seq, runs = [], history.head + 1, set()
    for index in reversed(range(len(days))[days.position(empty.start, MAX_TIME)]) if empty else ():
        day, seq, run = days.conditions[index], days.seqs[index], days.runs[index]
        if not day.came_out_empty:
            first_seq = min(first_seq, seq)
            runs.add(run)
        elif day.status == "built" and seq < first_seq and run not in runs:
            spans.append((days.starts[index], days.ends[index]))
    return Spans(spans)


def _recent(state: ProjectState, node: Node, units: int) -> Spans:
    """The newest units by the calendar, so a model that has ended has none once they have passed."""
    return Spans.between(node.batching.calendar.shift(state.due_end(node), -units), MAX_TIME)


def gate(state: ProjectState, node: Node, days: Spans) -> list[Hold]:
    """The holds on these days, supposing that all of them are built together."""
    if not days:
        return []
    held = holds(state, node, days)
    if state.is_ordered(node) or node.strategy.in_date_order:
        withheld_days = withheld.by_test(state, node)
        unready = state.missing(node) | (state.stale(node) - Spans.union(withheld_days.values()))
        gaps = unready - days - closing.closed(state, node) if state.is_ordered(node) else NO_DAYS
        stop = gaps | Spans.union(hold.days for hold in held)
        if rest := (days & onwards(stop)) - stop:
            first = node.batching.calendar.name(stop.start)
            causes = [*((hold.test, hold.days) for hold in held), *withheld_days.items()]
            test = next((test for test, its in causes if its & Spans.between(stop.start, stop.start + 1)), None)
            held.append(Hold(rest, "unbuilt", f"it is ordered, and {first} has to be built first", test))
    return held


def fatal(request: Request, node: Node, held: Iterable[Hold]) -> list[Hold]:
    """The holds that fail the run. The others wait for a later run."""
    asked = request.conf.days(node.batching.calendar) if node.role is Role.BATCHED else NO_DAYS
    return [hold for hold in held if hold.kind == "blocked" or (hold.kind != "paused" and hold.days & asked)]


def built_event(state: ProjectState, node: Node, span: Span) -> BuiltBatch:
    """The record of a batch that begins on what `state` shows, but for its rows."""
    meta, request, days = node.batching, state.request, Spans([span])
    calendar = meta.calendar
    # A historical run reads today's data, whatever day it stands for.
    now = request.clock if request.historical else request.now(calendar)
    provisional = NO_DAYS if request.historical or not meta.lookback else _recent(state, node, meta.lookback)
    partial, saw = days & state.unfinished(node, now), state.reading(node)
    built = BuiltBatch(days=days, rows=[], code=node.code, saw=saw, partial=partial, provisional=days & provisional)
    built = built.but(full_code=code.version(code.of_build(state, node)))
    built = built.but(passed_with=counts) if (counts := shrinking.passed_with(state, node, days)) else built
    return built.but(recreate=True) if state.history(node).recreate and not request.routine else built


def counted_units(calendar: Calendar, rows: Mapping[int, int]) -> list[tuple[int, int, int]]:
    """Row counts by the start of each day, as the ledger stores them: start, end and count, in order."""
    return [(start, calendar.shift(start, 1), count) for start, count in sorted(rows.items())]
