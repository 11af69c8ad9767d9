"""Whether days may be built now, and if not, why."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from metadag.periods import ALWAYS, Spans
from metadag.planning import assertions
from metadag.planning.facts import Facts
from metadag.planning.steps import Action, Step
from metadag.project.nodes import Assertion, Node, Role


@dataclass(frozen=True)
class Hold:
    days: Spans
    kind: Literal["blocked", "unbuilt", "unsettled"]
    """Behind a failed test; behind days that are not there; behind a test or a table that has only to run."""
    cause: str


def holds(facts: Facts, node: Node, days: Spans = ALWAYS) -> list[Hold]:
    """What keeps these days of the node from being built. Each held day is given once, with its gravest cause."""
    for other in (node, *facts.project.inputs(node), *facts.project.origins(node)):
        if refusal := facts.history(other).refusal:
            return [Hold(days, "blocked", refusal)]
    waits = _first_causes(_waits(facts, node), days)
    # A batched day far from the failure is free. One that waits for an upstream which is itself blocked is not.
    exposed = Spans.union(hold.days for hold in waits) if node.role is Role.BATCHED else days
    direct = [_blocked(facts, node, test, assertions.failed(facts, test)) for test in _gates(facts, node)]
    inherited = _first_causes(_inherited_failures(facts, node), exposed) if exposed else []
    return _first_causes(iter([*direct, *inherited, *waits]), days)


def steps_behind(facts: Facts, node: Node, selected: Collection[str]) -> Iterator[list[Step]]:
    """The steps of selected nodes that would lift the node's `unsettled` holds: first tables, then tests."""
    project = facts.project
    tables = [
        other for other in project.ancestors(node, lambda other: not other.is_origin) if other.role is Role.STORED
    ]
    yield from ([Step(Action.BUILD, table.id)] for table in tables if table.id in selected and facts.lags(table))
    homes = {test: project.subjects(test)[0].id for test in _gates(facts, node) if assertions.untested(facts, test)}
    yield [Step(Action.TEST, home, test.id) for test, home in homes.items() if home in selected]


def _first_causes(found: Iterator[Hold], days: Spans) -> list[Hold]:
    kept = []
    for hold in found:
        if held := hold.days & days:
            kept.append(Hold(held, hold.kind, hold.cause))
            days -= held
    return kept


def _gates(facts: Facts, node: Node) -> list[Assertion]:
    return [test for test in facts.project.gates(node) if assertions.applies(facts, test)]


def _name(facts: Facts, test: Assertion) -> str:
    return f"{test.name} on {', '.join(subject.name for subject in facts.project.subjects(test))}"


def _blocked(facts: Facts, node: Node, test: Assertion, days: Spans) -> Hold:
    subject = facts.project.subjects(test)[0]
    failed = days and facts.project.calendar(subject).describe(assertions.failed(facts, test))
    return Hold(facts.readers_of(node, days), "blocked", f"the test {_name(facts, test)} failed for {failed}")


def _inherited_failures(facts: Facts, node: Node) -> Iterator[Hold]:
    project = facts.project
    behind: dict[str, dict[str, Spans]] = {}
    for other in (*project.ancestors(node), node):
        reaching = {
            test.id: days
            for test in project.tests_above(other)
            if assertions.applies(facts, test) and (days := assertions.failed(facts, test))
        }
        for parent in project.trusted_parents(other):
            for id, days in behind[parent.id].items():
                reaching[id] = days | reaching.get(id, days)
        behind[other.id] = {
            id: days if other.is_live else facts.readers_of(other, days) for id, days in reaching.items()
        }
    return (_blocked(facts, node, project.tests[id], days) for id, days in reaching.items())


def _waits(facts: Facts, node: Node) -> Iterator[Hold]:
    project = facts.project
    for upstream in project.inputs(node):
        if not facts.exists(upstream):
            if node.role is not Role.BATCHED or upstream.role is not Role.BATCHED:
                yield Hold(ALWAYS, "unbuilt", f"{upstream.name} has not been built")
        elif upstream.is_built and facts.history(upstream).building:
            yield Hold(ALWAYS, "unbuilt", f"the last build of {upstream.name} did not finish")
        elif upstream.role is Role.STORED and (gone := assertions.dropped_tests(facts, upstream)):
            yield Hold(ALWAYS, "unbuilt", f"{upstream.name} has not been built since its test {gone[0]} failed")
    for origin in facts.batched_origins(node):
        for state, days in _unready(facts, node, origin):
            yield Hold(facts.readers_of(node, days), "unbuilt", f"days of {origin.name} that it reads are {state}")
    if node.role is Role.BATCHED:
        visible = facts.visible(node)
        for origin in project.origins(node):
            days = facts.readers_of(node, facts.written(origin, visible[origin.key]))
            yield Hold(days, "unsettled", f"a table between it and {origin.name} was built before those days were")
    for test in _gates(facts, node):
        days = facts.readers_of(node, assertions.untested(facts, test))
        yield Hold(days, "unsettled", f"the test {_name(facts, test)} has not run on the days that it reads")


def _unready(facts: Facts, node: Node, origin: Node) -> Iterator[tuple[str, Spans]]:
    meta, days = origin.batching, facts.history(origin).days
    yield "half-written", days.where(lambda day: day.status == "writing") & meta.range
    read = [other for other in facts.project.inputs(node) if other is not origin and not other.is_origin]
    subjects = [origin, *(other for other in read if origin in facts.project.origins(other))]
    for test, dropped in assertions.dropped_failures(facts, origin, subjects).items():
        yield f"as they were when the test {test} failed", dropped
    if node.role is not Role.BATCHED:
        yield "missing", days.where(lambda day: day.status == "lost") & facts.due(origin)
        return
    yield "missing", facts.missing(origin)
    yield "stale", facts.stale(origin)
    over = ALWAYS - facts.unfinished(origin, facts.request.now(meta.calendar))
    yield "incomplete", facts.days(origin, lambda day: day.partial) & over
