"""Which first cause stands behind which day of the calendar: the facts of `metadag why`, for many models at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from metadag.periods import ALL_DAYS, NO_DAYS, Spans
from metadag.planning import assertions, scope, withheld
from metadag.planning.causes import Cause, counts, first_causes, held_behind, on_days
from metadag.planning.state import ProjectState, onwards
from metadag.planning.status import Range
from metadag.project.nodes import Assertion, Node

Load = Callable[[list[Node]], ProjectState]
"""Gives a state in which any question about these nodes can be answered."""

MOST_PARTS = 20
"""Each part of a failure costs a walk through all that is below it."""


@dataclass(frozen=True)
class Finding:
    """A first cause, with what it holds."""

    cause: Cause
    holds: dict[Node, Spans]
    part: int = 0
    """Its place among the parts of one test's failure, oldest first."""


Explained = dict[Node, list[tuple[Finding, Spans]]]
"""For each node its findings, each with those of the node's days that it explains."""


def explain(state: ProjectState, statuses: Mapping[Node, list[Range]], load: Load) -> tuple[ProjectState, Explained]:
    """Why the nodes' days are failed or held, or lack a test that could not run, with the state that tells it.

    Where there are no such days, it loads nothing.
    """
    project = state.project
    troubled = {node: days for node, ranges in statuses.items() if (days := _troubled(state, node, ranges))}
    if not troubled:
        return state, {}
    # Only a failure's own model lists what is below it. Else each task down there would load all of the others.
    failing = [test for node in troubled for test in project.tests_of(node) if _is_bad(state, test)]
    tops = {subject for test in failing for subject in project.subjects(test)}
    below = {other for top in tops for other in (top, *project.descendants(top, lambda _: True))}
    related = project.in_order(node.id for node in (*troubled, *below, *project.ancestors_of([*troubled, *below])))
    state, among = load([*related, *scope.tested_with(project, related)]), [node.id for node in related]

    def find(cause: Cause, part: int = 0) -> Finding:
        return Finding(cause, dict(held_behind(state, cause, among)), part)

    causes = _of_bad_tests(state, [*troubled, *project.ancestors_of(troubled)])
    findings = [find(one, part) for cause in causes for part, one in enumerate(_parts(state, cause))]
    explained: Explained = defaultdict(list)
    for node, days in troubled.items():
        # Following each node upstream would be slow, and the findings so far mostly leave nothing to follow.
        if rest := days - Spans.union(_reach(state, one, node, statuses[node]) for one in findings):
            known = {one.cause for one in findings}
            found = (cause for cause in first_causes(state, node, rest) if cause.state != "failed" or cause.kind)
            findings += [find(one) for cause in found for one in _parts(state, cause) if one not in known]
        reached = [days & _reach(state, one, node, statuses[node]) for one in findings]
        # Such as the days of an ordered model that wait for an earlier one of its own.
        rest = days - Spans.union(reached)
        further = first_causes(state, node, rest) if rest else []
        for one, its_days in zip(findings, reached, strict=True):
            if its_days := its_days | (rest if any(_overlap(one.cause, cause) for cause in further) else NO_DAYS):
                explained[node].append((one, its_days))
    return state, explained


def _is_bad(state: ProjectState, test: Assertion) -> bool:
    last = assertions.standing(state, test)
    return (
        bool(last and last.is_failure) or bool(withheld.failures(state, test)) or assertions.could_not_run(state, test)
    )


def _troubled(state: ProjectState, node: Node, ranges: list[Range]) -> Spans:
    is_broken = any(assertions.could_not_run(state, test) for test in state.project.tests_of(node))
    states = ("failed", "untested") if is_broken else ("failed",)
    return Spans(days.span for days in ranges if days.state in states) | _held(ranges)


def _of_bad_tests(state: ProjectState, nodes: list[Node]) -> list[Cause]:
    """The causes that are a failed or broken test of the nodes, or one that gates them. Each is on all of its days."""
    project, found = state.project, []
    seen: set[Assertion] = set()
    for node in nodes:
        tests = {test for test in (*project.tests_of(node), *project.gates(node)) if test not in seen}
        seen |= tests
        if bad := {test for test in tests if _is_bad(state, test)}:
            found += [cause for cause in first_causes(state, node, ALL_DAYS) if cause.test in bad]
    return found


def _parts(state: ProjectState, cause: Cause) -> Iterator[Cause]:
    """A failure is cut as it was counted, which is how it can be accepted. The oldest of too many parts stay as one."""
    counted = [Spans([span]) & cause.days for span in counts(state, cause) if span]
    is_counted = cause.days == Spans.union(counted)
    parts = list(filter(None, counted)) if is_counted else [Spans([span]) for span in cause.days]
    for days in filter(None, [Spans.union(parts[: 1 - MOST_PARTS]), *parts[1 - MOST_PARTS :]]):
        yield on_days(cause, days)


def _reach(state: ProjectState, finding: Finding, node: Node, ranges: list[Range]) -> Spans:
    """The node's days that are held behind the cause, or that are the cause."""
    cause = finding.cause
    if cause.kind and cause.node is node:
        return cause.days & Spans(days.span for days in ranges if cause.kind in days.flags)
    if cause.test not in state.project.tests_of(node):
        return finding.holds[node] & _held(ranges) if node in finding.holds else NO_DAYS
    own = Spans(days.span for days in ranges if days.state == cause.state)
    later = (
        onwards(cause.withheld or cause.days) & _held(ranges)
        if node.incrementality and state.is_ordered(node)
        else NO_DAYS
    )
    return later | (own & state.project.calendar(node).widen(cause.withheld or cause.days))


def _held(ranges: list[Range]) -> Spans:
    return Spans(days.span for days in ranges if "blocked" in days.flags or "waiting" in days.flags)


def _overlap(one: Cause, other: Cause) -> bool:
    return replace(one, days=other.days, withheld=other.withheld) == other and bool(one.days & other.days)
