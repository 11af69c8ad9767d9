"""Accepting a test's failures, and taking that back."""

import logging
from collections.abc import Iterator
from functools import partial

from metadag.errors import InputError
from metadag.execution.run import Run
from metadag.execution.testing import verdict_locks
from metadag.ledger.events import Acceptance, Accepted
from metadag.periods import Span, Spans
from metadag.planning import assertions, scope, withheld
from metadag.planning.state import ProjectState
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Node
from metadag.user_input import near_miss

log = logging.getLogger("metadag")

_NO_TEST = "{0} has no test. `metadag why -s {0}` names the failure that holds it, and the command that accepts that."


def accept_by_conf(run: Run) -> None:
    """Does what the conf's `accept` asks, in whichever task of the run comes first, and never again."""
    if not (asked := run.request.conf.accept):
        return
    node = _node_named(run.project, asked.model)
    with run.locked([f"the accepting of {node.key}"]):
        if run.request.run in run.stored(node).accepted_by:
            return
        calendar = run.project.calendar(node)
        days = asked.days(calendar) if asked.has_dates else None
        for test, one in accept(run, node, days, asked.test, run.request.user or "an unnamed user", asked.reason):
            log.info("Accepted: %s.", describe(run.project, node, test, one))


def _node_named(project: Project, typed: str) -> Node:
    nodes = {node.name.lower(): node for node in project.nodes.values()}
    if node := nodes.get(name := typed.lower().removeprefix("source:")):
        return node
    mend = f"Did you mean {near}?" if (near := near_miss(name, nodes)) else "Name one, without selector operators."
    raise InputError(f"Bad conf. accept.model: the project has no model, seed, snapshot or source {typed!r}. {mend}")


def describe(project: Project, node: Node, test: Assertion, one: Acceptance) -> str:
    """What an acceptance covers."""
    place = f"{node.name} {project.calendar(node).label(one.days)}" if one.days else node.name
    return f"{project.label(test)}, {place}, up to {one.rows:,} failing row(s)"


def accept(
    run: Run, node: Node, days: Spans | None, name: str | None, by: str, reason: str
) -> list[tuple[Assertion, Acceptance]]:
    """Accepts the node's present failures: on these days, or for None all. `name` chooses among its tests."""
    tests = _named(run, node, name)
    with run.locked(verdict_locks(run.project, tests)):
        state = run.state(node, *scope.tested_with(run.project, [node]))
        signed = partial(Acceptance, by=by, at=run.request.clock, reason=reason)
        found = [
            (test, signed(test=test.id, definition=test.definition, days=span, rows=rows))
            for test in tests
            for span, rows in _counted(state, test, days).items()
        ]
        if not found:
            raise InputError(f"There is nothing to accept. {_what_fails(state, node)}")
        # The node's own record tells later tasks that this run has accepted.
        homes = _by_record(run, found)
        for home in {node, *homes}:
            run.record(home, [Accepted(added=homes.get(home, []))])
    return found


def revoke(run: Run, node: Node, days: Spans | None, name: str | None) -> list[tuple[Assertion, Acceptance]]:
    """Takes back what `accept` with the same choice has accepted."""
    tests = _named(run, node, name)
    with run.locked(verdict_locks(run.project, tests)):
        found = [
            (test, one)
            for test in tests
            for one in run.stored(run.project.subjects(test)[0]).accepted
            if one.test == test.id and (days is None or (one.days and Spans([one.days]) & days))
        ]
        if not found:
            raise InputError(f"No such failure of {node.name} is accepted. `metadag status` shows those that are.")
        for home, its in _by_record(run, found).items():
            run.record(home, [Accepted(revoked=its)])
    return found


def _by_record(run: Run, found: list[tuple[Assertion, Acceptance]]) -> dict[Node, list[Acceptance]]:
    homes: dict[Node, list[Acceptance]] = {}
    for test, one in found:
        homes.setdefault(run.project.subjects(test)[0], []).append(one)
    return homes


def _named(run: Run, node: Node, name: str | None) -> list[Assertion]:
    """A name may be dbt's, the label, or that of the generic test."""
    tests, wanted = run.project.tests_of(node), " ".join((name or "").lower().split())
    names = {test: (test.name, test.label, run.project.label(test), test.generic or "") for test in tests}
    chosen = [test for test in tests if not wanted or wanted in map(str.lower, names[test])]
    if not chosen:
        its = f"Its tests are: {', '.join(map(run.project.label, tests))}." if tests else "It has none at all."
        raise InputError(f"{node.name} has no test named {name!r}. {its}" if name else _NO_TEST.format(node.name))
    return chosen


def _counted(state: ProjectState, test: Assertion, days: Spans | None) -> dict[Span | None, int]:
    """Each failure within the days, of published or withheld rows, with the larger count where it is of both."""
    counts = dict(_failures(state, test, days))
    for one in withheld.failures(state, test):
        if days is None or (one.failed and not Spans([one.failed]) - days):
            counts[one.failed] = max(one.rows, counts.get(one.failed, 0))
    return counts


def _failures(state: ProjectState, test: Assertion, days: Spans | None) -> Iterator[tuple[Span | None, int]]:
    """Each failure that stands within the days, with its number of rows."""
    last, failed = assertions.standing(state, test), assertions.failed(state, test)
    if not last or not failed:
        return
    if last.other_rows is None or last.definition != test.definition:
        label = state.project.label(test)
        raise InputError(f"The failing rows of {label} have not been counted as it is now. Run the model first.")
    for start, end, rows in last.failing_rows:
        span = Spans.between(start, end)
        if span & failed & last.failed and (days is None or not span - days):
            yield (start, end), rows
    if last.whole and days is None:
        yield None, last.other_rows


def _what_fails(state: ProjectState, node: Node) -> str:
    calendar, said = state.project.calendar(node), []
    for test in state.project.tests_of(node):
        if spans := _counted(state, test, None):
            failed = calendar.describe(Spans(filter(None, spans)))
            where = "on no day, so leave the dates out" if None in spans else f"for {failed}"
            said.append(f"{state.project.label(test)} has failed {where}.")
    return " ".join(said) or f"No test of {node.name} has a failure that stands. `metadag why` shows what holds it."
