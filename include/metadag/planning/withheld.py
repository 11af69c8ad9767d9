"""Days whose new rows have failed before they were published."""

from collections.abc import Mapping

from metadag.ledger.events import Acceptance, Verdict, WithheldFailure
from metadag.periods import ALL_DAYS, Spans
from metadag.planning import assertions, by_day
from metadag.planning.state import ProjectState
from metadag.project.nodes import Assertion, Node


def recorded(state: ProjectState, node: Node) -> Spans:
    """The days that were withheld when they were last built, even if their failure is accepted or its test gone."""
    return Spans.union(one.days for one in state.history(node).withheld) & _range(node)


def failures(state: ProjectState, test: Assertion) -> list[WithheldFailure]:
    """The test's failures for which days stay withheld."""
    history = state.history(state.project.subjects(test)[0])
    return [one for one in _current(state, test) if not history.acceptance_of(one)]


def accepted(state: ProjectState, test: Assertion) -> list[tuple[Acceptance, Spans]]:
    """The acceptances under which the next run will publish withheld days, with those days."""
    history = state.history(state.project.subjects(test)[0])
    return [(its, one.days) for one in _current(state, test) if (its := history.acceptance_of(one))]


def by_test(state: ProjectState, node: Node) -> dict[Assertion, Spans]:
    """The node's days that stay withheld, by each test that has failed."""
    tests = state.project.tests_aside(node) if state.history(node).withheld else ()
    return {test: its for test in tests if (its := Spans.union(one.days for one in failures(state, test)))}


def days(state: ProjectState, node: Node) -> Spans:
    """The same, whatever the test."""
    return Spans.union(by_test(state, node).values())


def concerning(state: ProjectState, test: Assertion) -> list[WithheldFailure]:
    """The failures that fail the test's task in this run."""
    run = state.request.run
    return [one for one in failures(state, test) if one.run == run or one.days & assertions.concern(state, test)]


def to_rebuild(state: ProjectState, node: Node, newest_batch: Spans) -> Spans:
    """The days of a batched model to build again, so that a mended source heals what a table below it withholds."""
    found = []
    for table in state.project.showing(node)[1:]:
        for one in (one for test in by_test(state, table) for one in failures(state, test)):
            found.append(Spans([one.failed]) if one.failed else newest_batch)
    return Spans.union(found) & state.days(node, lambda day: not day.adopted)


def choose(
    state: ProjectState, node: Node, verdicts: Mapping[Assertion, Verdict], new: Spans, strays: Spans
) -> list[WithheldFailure]:
    """What to withhold of the `new` days, given the verdicts on the table as it would be with them.

    The rest has to be tested again without those. So failing days go first, which may end a failure of no day too.
    `strays` are the days outside the window that the new rows write to.
    """
    own, others = [], []
    for test, verdict in verdicts.items():
        left = state.history(node).less_accepted(test.id, verdict)
        failing = left.failed & new
        if not by_day.is_row_by_row(state.project, test):
            # Of two days with one key, the one that readers already have stays.
            failing = (failing - state.built(node)) or failing
        found = WithheldFailure(test=test.id, definition=test.definition, failed=None, rows=0, days=new)
        others += [found.but(rows=verdict.other_rows or 0)] if left.whole else []
        for start, end, rows in verdict.failing_rows:
            span, counted = Spans.between(start, end), found.but(failed=(start, end), rows=rows)
            if span & failing:
                own.append(counted.but(days=span & failing))
            elif span & left.failed & strays:
                others.append(counted)
    # A table is published whole or not at all.
    return (own or others) if node.incrementality else [one.but(days=ALL_DAYS) for one in (*own, *others)]


def _current(state: ProjectState, test: Assertion) -> list[WithheldFailure]:
    node = state.project.subjects(test)[0]
    if test not in state.project.tests_aside(node) or not assertions.applies(state, test):
        return []
    own = [one for one in state.history(node).withheld if (one.test, one.definition) == (test.id, test.definition)]
    return [one.but(days=days) for one in own if (days := one.days & _range(node))]


def _range(node: Node) -> Spans:
    return node.batching.range if node.incrementality else ALL_DAYS
