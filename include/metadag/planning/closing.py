"""Which days of a batched model are closed, and so are never written."""

from collections.abc import Iterator

from metadag.ledger.events import Described, Event, Unavailable
from metadag.periods import ALL_DAYS, NO_DAYS, Spans
from metadag.planning.state import ProjectState, before
from metadag.project.nodes import Node, Role

EXPIRED = "its rows were deleted under the model's keep_days"
OLDER_THAN_KEPT = "it is older than the model's keep_days"


def by_cause(state: ProjectState, node: Node) -> dict[str, Spans]:
    """The closed days, by what closes them. A day may have several causes."""
    if node.id not in state.closing_cache:
        found = {
            EXPIRED: state.history(node).expired,
            **_by_own_keys(state, node),
            **{cause: days & node.batching.range for cause, days in reading_lost_days(state, node)},
            **dict(_outliving_upstreams(state, node)),
        }
        state.closing_cache[node.id] = {cause: days for cause, days in found.items() if days}
    return state.closing_cache[node.id]


def closed(state: ProjectState, node: Node) -> Spans:
    """The closed days, whatever the cause. A node without batches has none."""
    return Spans.union(by_cause(state, node).values()) if node.role is Role.BATCHED else NO_DAYS


def unwritable(state: ProjectState, node: Node) -> Spans:
    """The closed days that this run has to leave alone."""
    request, history, causes = state.request, state.history(node), by_cause(state, node)
    if request.conf.reopen:
        return history.expired - request.conf.days(node.batching.calendar)
    own = _by_own_keys(state, node)
    # The run that gives a day its one build may have to repeat that, as for rows that cross days. Not so once cleared.
    begun = history.days.of_run(request.run) if any(own.values()) and not request.clears else NO_DAYS
    return Spans.union(days - begun if cause in own else days for cause, days in causes.items())


def protected_from_other_batches(state: ProjectState, node: Node) -> Spans:
    """The closed days whose rows not even the keys of another day's batch may change."""
    days = Spans.union(days for cause, days in _by_own_keys(state, node).items() if cause != OLDER_THAN_KEPT)
    return days and days & unwritable(state, node)


def unavailable(state: ProjectState, node: Node) -> Spans:
    """The days whose rows the model lacks, and cannot build any more."""
    if not (gone := Spans.union(days for _, days in reading_lost_days(state, node)) & node.batching.range):
        return NO_DAYS
    empty = gone & state.days(node, lambda day: not day.has_rows)
    # A run with `reopen` has found nothing where there were rows. Its readers' rows are then the only copy.
    emptied = empty and empty & state.written(node, 0)
    return ((gone & state.missing(node)) | emptied) - state.history(node).expired


def record(state: ProjectState, node: Node) -> Iterator[Event]:
    """What the model's readers, and its own later runs, have to be told of the days that are gone above it."""
    history = state.history(node)
    if (days := unavailable(state, node)) != history.unavailable:
        yield Unavailable(days=days)
    if not state.built(node) - history.expired:
        moved = [origin for origin in state.batched_origins(node) if _before_start(state, origin)]
        if (starts := {origin.key: origin.batching.range.start for origin in moved}) != history.traits.upstream_starts:
            yield Described(upstream_starts=starts)


def _by_own_keys(state: ProjectState, node: Node) -> dict[str, Spans]:
    """The days that the model's own keys close: only those that have been built, once they were over."""
    meta, ends = node.batching, {}
    if meta.closed_before:
        ends[f"the model's closed_before is {meta.closed_before}"] = meta.closed_before.unit(meta.calendar)[0]
    if meta.close_after_days:
        ends["it is older than the model's close_after_days"] = state.days_ago(node, meta.close_after_days)
    if meta.keep_days:
        ends[OLDER_THAN_KEPT] = state.days_ago(node, meta.keep_days)
    finished = state.days(node, lambda day: not day.partial) if ends else NO_DAYS
    return {cause: finished & before(meta.calendar.floor(end)) for cause, end in ends.items()}


def reading_lost_days(state: ProjectState, node: Node) -> Iterator[tuple[str, Spans]]:
    """For each upstream that has lost days: a cause, and the days that read those, even outside the model's range."""
    project, found = state.project, []
    for source in project.sources(node):
        if source.keep_days:
            cause = f"{source.name} keeps only its newest {source.keep_days} days"
            found.append((source, cause, before(state.days_ago(node, source.keep_days))))
        if source.key_in_other_ledger and (last := state.history(source).look) and last.other:
            found.append((source, f"{source.name} no longer has the days that it reads", last.other.gone))
    for origin in state.batched_origins(node):
        theirs = state.history(origin)
        found.append((origin, f"the days of {origin.name} that it reads have expired", theirs.expired))
        found.append((origin, f"{origin.name} lacks the days that it reads, and cannot build them", theirs.unavailable))
    for upstream, cause, days in found:
        if days and upstream in project.day_suppliers(node):
            yield cause, state.readers_of(node, days)


def _outliving_upstreams(state: ProjectState, node: Node) -> Iterator[tuple[str, Spans]]:
    """The days with rows that were built before an upstream's start_date moved past what they read."""
    origins, known = state.batched_origins(node), state.history(node).traits.upstream_starts
    for origin in origins:
        cause, start = (
            f"it was built before {origin.name} came to start on {origin.batching.start_date}",
            origin.batching.range.start,
        )
        days = state.readers_of(node, _before_start(state, origin) - before(known.get(origin.key, ALL_DAYS.start)))
        if start > node.batching.range.start and not state.project.sources(node):
            # No record tells what an adopted day was built from. But these cannot have come from what is there now.
            covered = Spans.union(state.readers_of(node, other.batching.range) for other in origins)
            days |= (state.days(node, lambda day: day.adopted) & before(start)) - covered
        if days:
            yield cause, days & state.days(node, lambda day: day.has_rows) & node.batching.range


def _before_start(state: ProjectState, node: Node) -> Spans:
    """The days before its start_date that a model has once been built with rows for."""
    days, start = state.history(node).days, node.batching.range.start
    if not len(days) or days.starts[0] >= start:
        return NO_DAYS
    return days.where(lambda day: day.has_rows) & days.built_after(0) & before(start)
