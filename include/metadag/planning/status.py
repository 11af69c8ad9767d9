"""The state of each day, for people."""

from dataclasses import dataclass
from itertools import pairwise

from metadag.periods import NEVER, Span, Spans
from metadag.planning import assertions, gate, planner
from metadag.planning.facts import Facts
from metadag.project.nodes import Node, Role


@dataclass(frozen=True)
class Range:
    span: Span
    state: str
    flags: tuple[str, ...]
    cause: str | None


def has_status(node: Node) -> bool:
    return node.role is Role.BATCHED or node.testing.days_max is not None


def failed_tests(facts: Facts, node: Node) -> list[str]:
    return [test.name for test in facts.project.tests_of(node) if assertions.failed(facts, test)]


def is_on_calendar(facts: Facts, node: Node) -> bool:
    """A node without days of its own appears for as long as a test of it fails."""
    return has_status(node) or bool(failed_tests(facts, node))


def status(facts: Facts, node: Node) -> list[Range]:
    """The longest runs of days that share a state, flags and cause."""
    states, flags, causes = (_batched if node.role is Role.BATCHED else _unbatched)(facts, node)
    extent = Spans.union(states.values())
    # One test that is due again, say after a seed that it reads was rebuilt, can make all of history untested.
    if untested := states["untested"] - states["missing"] - states["failed"] - states["stale"]:
        names = [test.name for test in facts.project.tests_of(node) if assertions.untested(facts, test) & untested]
        causes[f"it waits for the test(s) {', '.join(names)}"] = untested
    # After a change of grain or zone, what was recorded begins and ends inside today's units.
    widen = facts.project.calendar(node).widen
    layers = [{name: widen(days & extent) for name, days in layer.items()} for layer in (states, flags, causes)]
    edges = sorted({edge for layer in layers for days in layer.values() for span in days for edge in span})
    ranges: list[Range] = []
    for span in pairwise(edges):
        if piece := Spans([span]) & extent:
            state, flagged, cause = ([name for name, days in layer.items() if piece & days] for layer in layers)
            new = Range(span, state[0], tuple(flagged), cause[0] if cause else None)
            old = ranges[-1] if ranges else None
            if (
                old
                and old.span[1] == span[0]
                and (old.state, old.flags, old.cause) == (new.state, new.flags, new.cause)
            ):
                new = Range((ranges.pop().span[0], span[1]), new.state, new.flags, new.cause)
            ranges.append(new)
    return ranges


Layers = tuple[dict[str, Spans], dict[str, Spans], dict[str, Spans]]
"""States, flags and causes. Where states or causes overlap, the first holds."""


def _batched(facts: Facts, node: Node) -> Layers:
    built, tests = facts.built(node) & node.batching.range, facts.project.tests_of(node)
    missing, stale = facts.missing(node) & (facts.due(node) | built), facts.stale(node)
    causes = {f"the test {test.name} failed": assertions.suspects(facts, test, node, node) & built for test in tests}
    for test, days in assertions.dropped_failures(facts, node, [node]).items():
        causes[f"the test {test} failed, and is gone: the next routine run builds these days once more"] = days
    states = {
        "missing": missing,
        "failed": Spans.union(causes.values()),
        "stale": stale,
        "untested": Spans.union(assertions.untested(facts, test) for test in tests) & built,
        "passed": built,
    }
    held = _note_holds(planner.gate(facts, node, (missing | stale) & facts.due(node)), causes)
    flags = {
        "empty": facts.days(node, lambda day: not day.rows),
        "adopted": facts.days(node, lambda day: day.adopted),
        "code_changed": facts.days(node, lambda day: not day.adopted and day.code != node.code),
    }
    return states, flags | held, causes


def _note_holds(held: list[gate.Hold], causes: dict[str, Spans]) -> dict[str, Spans]:
    """Adds their causes, and returns their flags."""
    for hold in held:
        causes[hold.cause] = hold.days | causes.get(hold.cause, NEVER)
    return {
        "waiting": Spans.union(hold.days for hold in held if hold.kind != "blocked"),
        "blocked": Spans.union(hold.days for hold in held if hold.kind == "blocked"),
    }


def _unbatched(facts: Facts, node: Node) -> Layers:
    """It has the days of the batched models above it, or else those that its tests cover."""
    calendar, tests, origins = facts.project.calendar(node), facts.project.tests_of(node), facts.batched_origins(node)
    today = calendar.floor(facts.request.now(calendar))
    recent = Spans.between(calendar.add_days(today, -(node.testing.days_max or 1)), today)
    extent = Spans.union(facts.due(origin) | facts.built(origin) for origin in origins) if origins else recent
    shown = facts.shown(node)
    absent = Spans.union(facts.missing(origin) for origin in origins) if facts.exists(node) else extent
    causes = {f"the test {test.name} failed": assertions.failed(facts, test) for test in tests}
    states = {
        "missing": absent,
        "failed": Spans.union(causes.values()),
        "stale": Spans.union(facts.written(origin, shown[origin.key]) for origin in origins),
        "untested": Spans.union(assertions.untested(facts, test) for test in tests),
        "passed": extent,
    }
    states = {state: calendar.widen(days & extent) for state, days in states.items()}
    causes = {cause: days & (states["failed"] - states["missing"]) for cause, days in causes.items()}
    # A view shows its upstreams' days the moment that they are written, so nothing holds those.
    behind = NEVER if node.is_live and facts.exists(node) else states["missing"] | (states["stale"] - states["failed"])
    held = _note_holds(gate.holds(facts, node, behind) if behind else [], causes)
    return states, held, causes
