"""Whether days may be built now, and if not, why."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from metadag.periods import ALL_DAYS, NO_DAYS, Spans
from metadag.planning import assertions, by_day, closing, other_projects, readiness, withheld
from metadag.planning.state import ProjectState, onwards
from metadag.planning.steps import Action, Step
from metadag.project.nodes import Assertion, Node, Role


@dataclass(frozen=True)
class Hold:
    """Days that the gate keeps from being built, with the cause."""

    days: Spans
    kind: Literal["blocked", "unbuilt", "unsettled", "paused"]
    """Behind a failed test; days that are not there; a test or a table that has only to run; `meta.paused`."""
    cause: str
    test: Assertion | None = None
    """The test, if the cause is a failure that belongs to some days."""


def holds(state: ProjectState, node: Node, days: Spans = ALL_DAYS) -> list[Hold]:
    """What keeps these days of the node from being built. Each held day is given once, with its gravest cause."""
    if paused := state.project.pause_of(node):
        return [Hold(days, "paused", describe_pause(node, paused))] if days else []
    for other in (node, *state.project.inputs(node), *state.project.origins(node)):
        if refusal := state.history(other).refusal:
            return [Hold(days, "blocked", refusal)]
    waits = _first_causes(_waits(state, node), days)
    # A batched day far from the failure is free. One that waits for an upstream which is itself blocked is not.
    exposed = Spans.union(hold.days for hold in waits) if node.role is Role.BATCHED else days
    direct = [_blocked(state, node, test, _failed_for(state, node, test)) for test in _gates(state, node)]
    above = [*_inherited_failures(state, node)] if exposed else []
    above += _behind_withheld(state, node) if exposed and node.role is Role.BATCHED else ()
    inherited = [replace(hold, days=hold.days & exposed) for hold in above]
    # A view copies no rows, and its readers are held on the failed days themselves.
    failures = [hold for hold in (*direct, *inherited) if not (node.is_live and hold.test)]
    return _first_causes(iter([*sorted(failures, key=lambda hold: bool(hold.test)), *waits]), days)


def describe_pause(node: Node, paused: Node) -> str:
    """Why the node is not built."""
    return f"{'it' if paused is node else paused.name} is paused ({paused.paused})"


def failures_shown(state: ProjectState, view: Node) -> list[Hold]:
    """The failed days whose rows a view shows."""
    failed = ((test, _failed_for(state, view, test)) for test in _gates(state, view))
    return [replace(_blocked(state, view, test, days), days=days) for test, days in failed if days]


def looks_further_up(state: ProjectState, node: Node, days: Spans) -> bool:
    """Whether `holds` on these days reads the verdicts of all of the node's ancestors, and not just of those near."""
    return node.role is not Role.BATCHED or any(hold.days & days for hold in _waits(state, node))


def steps_behind(state: ProjectState, node: Node, selected: Collection[str]) -> Iterator[list[Step]]:
    """The steps of selected nodes that would lift the node's `unsettled` holds: first tables, then tests."""
    project = state.project
    tables = [
        other for other in project.ancestors(node, lambda other: not other.is_origin) if other.role is Role.STORED
    ]
    lagging = [table for table in tables if table.id in selected and state.lags(table)]
    yield from ([Step(Action.BUILD, table.id)] for table in lagging if not withheld.days(state, table))
    homes = {test: project.subjects(test)[0].id for test in _gates(state, node) if assertions.untested(state, test)}
    yield [Step(Action.TEST, home, test.id) for test, home in homes.items() if home in selected]


def _first_causes(found: Iterator[Hold], days: Spans) -> list[Hold]:
    kept = []
    for hold in found:
        if held := hold.days & days:
            kept.append(replace(hold, days=held))
            days -= held
    return kept


def _gates(state: ProjectState, node: Node) -> list[Assertion]:
    return [test for test in state.project.gates(node) if assertions.applies(state, test)]


def _failed_for(state: ProjectState, node: Node, test: Assertion) -> Spans:
    days = assertions.failed(state, test)
    return NO_DAYS if days and assertions.is_pinned(state, test) and by_day.spares(state.project, test, node) else days


def _blocked(state: ProjectState, node: Node, test: Assertion, days: Spans) -> Hold:
    subject = state.project.subjects(test)[0]
    failed = days and state.project.calendar(subject).describe(assertions.failed(state, test))
    cause = f"the test {state.project.title(test)} failed for {failed}" if days else ""
    return Hold(
        state.readers_of(node, days, subject), "blocked", cause, test if assertions.is_pinned(state, test) else None
    )


def _inherited_failures(state: ProjectState, node: Node) -> Iterator[Hold]:
    def failed(other: Node) -> Iterator[tuple[Assertion, Spans]]:
        tests = (test for test in state.project.tests_above(other) if assertions.applies(state, test))
        return ((test, _failed_for(state, other, test)) for test in tests)

    for test, days in _reaching(state, node, failed, state.project.trusted_parents, lambda other: other.is_live):
        yield _blocked(state, node, test, days)


def _behind_withheld(state: ProjectState, node: Node) -> Iterator[Hold]:
    """The days of a batched model that need, however far up, a withheld day of which no rows are published."""
    project = state.project

    def lacking(other: Node) -> Iterator[tuple[Assertion, Spans]]:
        return (its for parent in project.parents(other) for its in _unpublished(state, parent).items())

    for test, days in _reaching(state, node, lacking, project.parents, lambda other: not other.incrementality):
        cause = f"the test {project.title(test)} failed, so days that it needs are withheld"
        yield Hold(_waiting_for(state, node, days), "blocked", cause, test)


def _reaching(
    state: ProjectState,
    node: Node,
    met_by: Callable[[Node], Iterable[tuple[Assertion, Spans]]],
    parents: Callable[[Node], list[Node]],
    goes_on: Callable[[Node], bool],
) -> Iterable[tuple[Assertion, Spans]]:
    """For each test, the upstream days that the node cannot have because of it.

    Each node above it meets some itself, and passes on those that wait for them, or if it `goes_on` just those.
    """
    passed_on: dict[str, dict[Assertion, Spans]] = {}
    for other in (*state.project.ancestors(node), node):
        reaching: dict[Assertion, Spans] = {}
        for test, days in (*met_by(other), *(its for parent in parents(other) for its in passed_on[parent.id].items())):
            if days:
                reaching[test] = days | reaching.get(test, days)
        passed_on[other.id] = {
            test: days if goes_on(other) else _waiting_for(state, other, days) for test, days in reaching.items()
        }
    return reaching.items()


def _unpublished(state: ProjectState, node: Node) -> dict[Assertion, Spans]:
    """By test, the days that a reader of the node lacks because of it."""
    if not (withheld_days := withheld.by_test(state, node)):
        return {}
    if node.role is Role.BATCHED:
        unfinished = state.missing(node) | state.days(node, lambda day: day.partial)
        lacking = {test: days & unfinished for test, days in withheld_days.items()}
        return {test: onwards(days) if state.is_ordered(node) else days for test, days in lacking.items()}
    shown, origins = state.shown(node), state.project.origins(node)
    newer = Spans.union(state.written(origin, shown[origin.key]) for origin in origins)
    return dict.fromkeys(withheld_days, newer if state.exists(node) else ALL_DAYS)


def _waiting_for(state: ProjectState, node: Node, upstream_days: Spans) -> Spans:
    days = state.readers_of(node, upstream_days)
    return onwards(days) if node.role is Role.BATCHED and state.is_ordered(node) else days


def _waits(state: ProjectState, node: Node) -> Iterator[Hold]:
    project = state.project
    for upstream in project.inputs(node):
        if not state.exists(upstream):
            if node.role is not Role.BATCHED or upstream.role is not Role.BATCHED:
                yield Hold(ALL_DAYS, "unbuilt", f"{upstream.name} has not been built")
        elif upstream.is_built and state.history(upstream).building:
            yield Hold(ALL_DAYS, "unbuilt", f"the last build of {upstream.name} did not finish")
        elif upstream.role is Role.STORED and (gone := assertions.dropped_tests(state, upstream)):
            yield Hold(ALL_DAYS, "unbuilt", f"{upstream.name} has not been built since its test {gone[0]} failed")
    for source in project.sources(node) if node.role is Role.BATCHED else ():
        if days := readiness.unready(state, source) & node.batching.range:
            yield Hold(state.readers_of(node, days), "unbuilt", readiness.describe(source))
        if source.ready_when and (days := readiness.not_copied(state, source, node) & node.batching.range):
            cause = f"a table between it and {source.name} has not been built since those days were found ready"
            yield Hold(state.readers_of(node, days), "unbuilt", cause)
    for source in () if node.is_live else project.sources(node):
        for cause, days in other_projects.holds(state, source, node).items():
            days &= state.due(node) if node.incrementality and state.reads_all_of(node, source) else ALL_DAYS
            yield Hold(state.readers_of(node, days, source), "unbuilt", cause)
    for origin in state.batched_origins(node):
        for how, days in _unready(state, node, origin):
            days &= state.due(origin) if node.incrementality and state.reads_all_of(node, origin) else ALL_DAYS
            yield Hold(
                state.readers_of(node, days, origin), "unbuilt", f"days of {origin.name} that it reads are {how}"
            )
    if node.role is Role.BATCHED:
        visible = state.visible(node)
        for origin in project.origins(node):
            days = state.readers_of(node, state.written(origin, visible[origin.key]), origin)
            yield Hold(days, "unsettled", f"a table between it and {origin.name} was built before those days were")
    for test in _gates(state, node):
        if days := state.readers_of(node, assertions.untested(state, test), project.subjects(test)[0]):
            yield Hold(days, "unsettled", f"the test {project.title(test)} has not run on the days that it reads")


def _unready(state: ProjectState, node: Node, origin: Node) -> Iterator[tuple[str, Spans]]:
    meta, days = origin.batching, state.history(origin).days
    # Readers go on with the rows that a withheld day has. Only a batched one waits where there are none.
    withheld_days = withheld.days(state, origin)
    # No run will mend a closed day, so none is waited for.
    closed, unavailable = closing.closed(state, origin), state.history(origin).unavailable
    yield "half-written", (days.where(lambda day: day.status == "writing") & meta.range) - withheld_days - unavailable
    read = [other for other in state.project.inputs(node) if other is not origin and not other.is_origin]
    subjects = [origin, *(other for other in read if origin in state.project.origins(other))]
    for test, dropped in assertions.dropped_failures(state, origin, subjects).items():
        yield f"as they were when the test {test} failed", dropped & meta.range
    if node.role is not Role.BATCHED:
        lost = days.where(lambda day: day.status == "lost") & state.due(origin)
        yield "missing", lost - withheld_days - unavailable
        return
    yield "missing", state.missing(origin) - unavailable
    yield "stale", state.stale(origin) - withheld_days - closed
    over = ALL_DAYS - state.unfinished(origin, state.request.now(meta.calendar))
    yield "incomplete", (state.days(origin, lambda day: day.partial) & over) - closed
