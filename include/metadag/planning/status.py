"""The state of each day, for people."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from metadag.ledger.events import SHRUNK, UNREADY, Acceptance
from metadag.periods import NO_DAYS, Calendar, Span, Spans
from metadag.planning import assertions, closing, code, gate, lateness, planner, readiness, shrinking, withheld
from metadag.planning.state import ProjectState
from metadag.project import day_rules
from metadag.project.nodes import Assertion, Node, Role

STATES = ("missing", "untested", "failed", "stale", "passed")
FLAGS = (
    *("empty", "adopted", "accepted", "withheld", "code_changed", "waiting", "blocked"),
    *("shrunk", "late", "paused", "closed", "expired"),
)


@dataclass(frozen=True)
class Range:
    """Consecutive days of one node that share a state, flags and cause."""

    span: Span
    state: str
    flags: tuple[str, ...]
    cause: str | None


def has_status(node: Node) -> bool:
    """Whether the node always has days to show: it is batched, or has `meta.testing.days_max`."""
    return node.role is Role.BATCHED or node.testing.days_max is not None


def failed_tests(state: ProjectState, node: Node) -> list[Assertion]:
    """The node's tests whose failure still stands."""
    withheld_days = withheld.by_test(state, node)
    return [test for test in state.project.tests_of(node) if test in withheld_days or assertions.failed(state, test)]


def is_on_calendar(state: ProjectState, node: Node) -> bool:
    """Whether the calendar shows the node. One without days of its own appears while a test of it fails."""
    return has_status(node) or bool(failed_tests(state, node))


def status(state: ProjectState, node: Node) -> list[Range]:
    """The longest runs of days that share a state, flags and cause."""
    states, flags, causes = (_batched if node.role is Role.BATCHED else _unbatched)(state, node)
    extent = Spans.union(states.values())
    # One test that is due again, say after a seed that it reads was rebuilt, can make all of history untested.
    if untested := states["untested"] - states["missing"] - states["failed"] - states["stale"]:
        due = [test for test in state.project.tests_of(node) if assertions.untested(state, test) & untested]
        causes[f"it waits for the test(s) {', '.join(map(state.project.label, due))}"] = untested
    # After a change of grain or zone, what was recorded begins and ends inside today's units.
    widen = state.project.calendar(node).widen
    layers = [{name: widen(days & extent) for name, days in layer.items()} for layer in (states, flags, causes)]
    edges = sorted({edge for layer in layers for days in layer.values() for span in days for edge in span})
    ranges: list[Range] = []
    for span in pairwise(edges):
        if piece := Spans([span]) & extent:
            named, flagged, cause = ([name for name, days in layer.items() if piece & days] for layer in layers)
            new = Range(span, named[0], tuple(flagged), cause[0] if cause else None)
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


def never_tested(state: ProjectState, node: Node) -> Spans:
    """The adopted days that count as passed, though a test of the node is not known to have run on them."""
    tests = state.project.tests_of(node)
    days = Spans.union(assertions.unseen(state, test) - assertions.untested(state, test) for test in tests)
    return days - state.history(node).expired


def _batched(state: ProjectState, node: Node) -> Layers:
    built, tests = state.built(node) & node.batching.range, state.project.tests_of(node)
    missing, stale = state.missing(node) & (state.due(node) | built), state.stale(node)
    closed, expired = closing.closed(state, node), state.history(node).expired
    suspects = {_failure(state, test): assertions.suspects(state, test, node, node) for test in tests}
    causes = {cause: days & built for cause, days in suspects.items()}
    for cause, days in suspects.items():
        causes[f"{cause}, and no run builds a day outside the model's range again"] = days - built
    for test, days in assertions.dropped_failures(state, node, [node]).items():
        causes[f"the test {test} failed, and is gone: the next routine run builds these days once more"] = days
    to_publish = Spans.union(days for test in tests for _, days in withheld.accepted(state, test)) - closed
    withheld_days = _note_withheld(state, node, causes) | to_publish
    shrunk = shrinking.standing(state, node)
    for span in shrinking.days_of(shrunk):
        its = [one for one in shrunk if span[0] <= one.day[0] < span[1]]
        cause = shrinking.describe(state, node, its)
        causes[cause] = Spans([span]) | causes.get(cause, NO_DAYS)
    states = {
        "missing": missing - withheld_days,
        "failed": Spans.union(causes.values()),
        "stale": stale - withheld_days - expired,
        "untested": (Spans.union(assertions.untested(state, test) for test in tests) & built) - expired,
        "passed": built | to_publish,
    }
    held = _note_holds(node, planner.gate(state, node, ((missing | stale) & state.due(node)) - closed), causes)
    flags = {
        "empty": state.days(node, lambda day: not day.has_rows) - expired,
        "adopted": state.days(node, lambda day: day.adopted) - expired,
        "code_changed": Spans.union(code.changed(state, node).values()) - closed,
        "withheld": withheld.recorded(state, node),
        **held,
        **_note_accepted(state, node, states["passed"] - states["failed"] - states["missing"], causes),
        "shrunk": shrinking.days_of(shrinking.recorded(state, node)),
        "late": _late(state, node, states) - shrinking.days_of(shrunk),
        "closed": closed,
        "expired": expired,
    }
    for _, note, days in notes(state, node, flags):
        causes[note] = days
    return states, flags, causes


def notes(state: ProjectState, node: Node, flags: Mapping[str, Spans]) -> Iterator[tuple[str, str, Spans]]:
    """For those of a batched model's flags that have a cause of their own: the flag, a cause, and its days."""
    if days := flags.get("late"):
        yield "late", lateness.describe(node), days
    left = flags.get("closed", NO_DAYS)
    for cause, days in closing.by_cause(state, node).items():
        if days & left:
            yield "expired" if cause == closing.EXPIRED else "closed", cause, days & left
            left -= days
    for cause, days in code.changed(state, node).items() if flags.get("code_changed") else ():
        yield "code_changed", cause, days & flags["code_changed"]
    for origin in state.batched_origins(node) if flags.get("empty") else ():
        if days := flags["empty"] & day_rules.beyond_range(node, origin):
            yield "empty", f"it lies outside the range of {origin.name}", days


def _late(state: ProjectState, node: Node, states: Mapping[str, Spans]) -> Spans:
    """A day that is stale, or untested only because its test has changed, has passed once."""
    if not (overdue := lateness.overdue(state, node)):
        return NO_DAYS
    seen = (last.saw.get(node.key, {}).get(node.key, 0) for last in state.history(node).verdicts.values())
    new = states["untested"] & state.written(node, max(seen, default=0))
    return overdue & (states["missing"] | states["failed"] | new)


def acceptances(state: ProjectState, node: Node) -> Iterator[tuple[str, str, Acceptance, Spans]]:
    """What is accepted on the node's days: its name for `--test`, what it is, its acceptance, and the days."""
    project = state.project
    for test in project.tests_of(node):
        for one, days in (*assertions.accepted(state, test), *withheld.accepted(state, test)):
            yield project.label(test), _failure(state, test), one, days
    shrunk = shrinking.days_of(shrinking.recorded(state, node))
    for one in state.history(node).accepted:
        if one.test == SHRUNK and one.days:
            yield SHRUNK, "it keeps its old rows, since a rebuild gave far fewer", one, Spans([one.days]) & shrunk
    for source in project.sources(node) if node.incrementality else ():
        for one in state.history(source).accepted:
            if one.test == UNREADY and one.days and source.ready_when:
                yield UNREADY, readiness.describe(source), one, node.batching.calendar.widen(Spans([one.days]))


def _failure(state: ProjectState, test: Assertion) -> str:
    return f"the test {state.project.label(test)} failed"


def _note_withheld(state: ProjectState, node: Node, causes: dict[str, Spans]) -> Spans:
    """Adds why days stay withheld, and returns them."""
    for test, days in (withheld_days := withheld.by_test(state, node)).items():
        causes[f"{_failure(state, test)} on the new rows, so they are not published"] = days
    return Spans.union(withheld_days.values())


def _note_accepted(state: ProjectState, node: Node, days: Spans, causes: dict[str, Spans]) -> dict[str, Spans]:
    """Adds who accepted a failure on these days, when and why, and returns their flag."""
    flagged = NO_DAYS
    for _, what, one, its_days in acceptances(state, node):
        cause = f"{what}, and {one.by} accepted that on {Calendar().name(one.at)}: {one.reason}"
        causes[cause] = (its_days & days) | causes.get(cause, NO_DAYS)
        flagged |= causes[cause]
    return {"accepted": flagged}


def _note_holds(node: Node, held: list[gate.Hold], causes: dict[str, Spans]) -> dict[str, Spans]:
    """Adds their causes, and returns their flags."""
    for hold in held:
        causes[hold.cause] = hold.days | causes.get(hold.cause, NO_DAYS)
    return {
        "waiting": Spans.union(hold.days for hold in held if hold.kind != "blocked"),
        "blocked": Spans.union(hold.days for hold in held if hold.kind == "blocked"),
        "paused": Spans.union(hold.days for hold in held if node.paused),
    }


def _unbatched(state: ProjectState, node: Node) -> Layers:
    """It has the days of the batched models above it, or else those that its tests cover."""
    calendar, tests, origins = state.project.calendar(node), state.project.tests_of(node), state.batched_origins(node)
    today = calendar.floor(state.request.now(calendar))
    recent = Spans.between(calendar.add_days(today, -(node.testing.days_max or 1)), today)
    extent = Spans.union(state.due(origin) | state.built(origin) for origin in origins) if origins else recent
    extent -= Spans.union(state.history(origin).unavailable & state.missing(origin) for origin in origins)
    shown = state.shown(node)
    absent = Spans.union(state.missing(origin) for origin in origins) if state.exists(node) else extent
    causes = {_failure(state, test): assertions.failed(state, test) for test in tests}
    withheld_days = _note_withheld(state, node, causes)
    states = {
        "missing": absent - withheld_days,
        "failed": Spans.union(causes.values()),
        "stale": Spans.union(state.written(origin, shown[origin.key]) for origin in origins),
        "untested": Spans.union(assertions.untested(state, test) for test in tests),
        "passed": extent,
    }
    states = {name: calendar.widen(days & extent) for name, days in states.items()}
    causes = {cause: days & (states["failed"] - states["missing"]) for cause, days in causes.items()}
    # A view shows its upstreams' days the moment that they are written, so nothing holds those.
    behind = (
        NO_DAYS if node.is_live and state.exists(node) else states["missing"] | (states["stale"] - states["failed"])
    )
    held = _note_holds(node, gate.holds(state, node, behind) if behind else [], causes)
    held["withheld"] = withheld.recorded(state, node)
    return states, held | _note_accepted(state, node, extent - states["failed"] - states["missing"], causes), causes
