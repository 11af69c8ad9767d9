"""Accepting a test's failures, and taking that back."""

import logging
from collections.abc import Iterator
from functools import partial

from metadag.errors import InputError
from metadag.execution import arriving
from metadag.execution.run import Run
from metadag.execution.testing import verdict_locks
from metadag.ledger.events import SHRUNK, UNREADY, Acceptance, Accepted
from metadag.periods import ALL_DAYS, NO_DAYS, Span, Spans
from metadag.planning import assertions, readiness, scope, shrinking, withheld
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
        for home, one in accept(run, node, days, asked.test, run.request.user or "an unnamed user", asked.reason):
            log.info("Accepted: %s.", describe(run.project, home, one))


def _node_named(project: Project, typed: str) -> Node:
    nodes = {node.name.lower(): node for node in project.nodes.values()}
    if node := nodes.get(name := typed.lower().removeprefix("source:")):
        return node
    mend = f"Did you mean {near}?" if (near := near_miss(name, nodes)) else "Name one, without selector operators."
    raise InputError(f"Bad conf. accept.model: the project has no model, seed, snapshot or source {typed!r}. {mend}")


def describe(project: Project, node: Node, one: Acceptance) -> str:
    """What an acceptance in the node's record covers."""
    place = f"{node.name} {project.calendar(node).label(one.days)}" if one.days else node.name
    if one.test == SHRUNK:
        return f"{place} keeps its old rows"
    if one.test == UNREADY:
        return f"{place} is built as it is, though it does not meet ready_when"
    return f"{project.label(project.tests[one.test])}, {place}, up to {one.rows:,} failing row(s)"


def accept(
    run: Run, node: Node, days: Spans | None, name: str | None, by: str, reason: str
) -> list[tuple[Node, Acceptance]]:
    """Accepts the node's present failures: on these days, or for None all. `name` chooses among its tests.

    A shrunk day counts as one, and so does a day that is not ready. Each is returned with the node that records it.
    """
    tests, signed = _named(run, node, name), partial(Acceptance, by=by, at=run.request.clock, reason=reason)
    with run.locked(verdict_locks(run.project, tests)):
        state = run.state(node, *scope.tested_with(run.project, [node]))
        found = [
            (run.project.subjects(test)[0], signed(test=test.id, definition=test.definition, days=span, rows=rows))
            for test in tests
            for span, rows in _counted(state, test, days).items()
        ]
        if _is_named(SHRUNK, name):
            shrunk = [one for one in shrinking.standing(state, node) if days is None or Spans([one.day]) & days]
            found += [(node, signed(test=SHRUNK, definition="", days=one.day, rows=one.had)) for one in shrunk]
        # Only where that is plainly meant, since today's half-loaded day may be among them.
        if not found and _is_named(UNREADY, name) and (days or name or node.ready_when):
            unready = _unready(run, node, days)
            found = [(source, signed(test=UNREADY, definition="", days=span, rows=0)) for source, span in unready]
        if not found:
            raise InputError(f"There is nothing to accept. {_what_fails(state, node)}")
        # The node's own record tells later tasks that this run has accepted.
        homes = _by_record(found)
        for home in {node, *homes}:
            run.record(home, [Accepted(added=homes.get(home, []))])
    return found


def _unready(run: Run, node: Node, days: Spans | None) -> Iterator[tuple[Node, Span]]:
    """The days that are not ready, of the node or of the sources that it reads. Named days are checked anew."""
    for source in (source for source in run.project.sources(node) if source.ready_when):
        with run.locked([arriving.lock_of_readiness(source)]):
            state, calendar = run.state(node), run.project.calendar(source)
            readers = [node] if node.incrementality else run.project.batched_readers(source)
            due = Spans.union(readiness.read_by(state, source, reader, state.due(reader)) for reader in readers)
            arriving.check_days(run, source, calendar.widen(days or NO_DAYS) & due)
            unready = readiness.unready(run.state(node), source) & (days or ALL_DAYS)
        yield from ((source, span) for span in calendar.units(unready))


def revoke(run: Run, node: Node, days: Spans | None, name: str | None) -> list[tuple[Node, Acceptance]]:
    """Takes back what `accept` with the same choice has accepted."""
    project, tests = run.project, _named(run, node, name)
    places = [(project.subjects(test)[0], test.id) for test in tests]
    places += [(node, SHRUNK)] if _is_named(SHRUNK, name) else []
    places += [(source, UNREADY) for source in project.sources(node) if _is_named(UNREADY, name)]
    with run.locked(verdict_locks(project, tests)):
        found = [
            (home, one)
            for home, test in places
            for one in run.stored(home).accepted
            if one.test == test and (days is None or (one.days and Spans([one.days]) & days))
        ]
        if not found:
            raise InputError(f"No such failure of {node.name} is accepted. `metadag status` shows those that are.")
        for home, its in _by_record(found).items():
            run.record(home, [Accepted(revoked=its)])
    return found


def _by_record(found: list[tuple[Node, Acceptance]]) -> dict[Node, list[Acceptance]]:
    homes: dict[Node, list[Acceptance]] = {}
    for home, one in found:
        homes.setdefault(home, []).append(one)
    return homes


def _is_named(key: str, name: str | None) -> bool:
    return (name or key).strip().lower() == key


def _named(run: Run, node: Node, name: str | None) -> list[Assertion]:
    """A name may be dbt's, the label, or that of the generic test."""
    tests, wanted = run.project.tests_of(node), " ".join((name or "").lower().split())
    names = {test: (test.name, test.label, run.project.label(test), test.generic or "") for test in tests}
    chosen = [test for test in tests if not wanted or wanted in map(str.lower, names[test])]
    if not chosen and wanted not in ("", SHRUNK, UNREADY):
        its = f"Its tests are: {', '.join(map(run.project.label, tests))}." if tests else "It has none at all."
        raise InputError(f"{node.name} has no test named {name!r}. {its}")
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
    if shrunk := shrinking.standing(state, node):
        said.append(f"{calendar.describe(shrinking.days_of(shrunk))} has shrunk.")
    if not said and not state.project.tests_of(node):
        return _NO_TEST.format(node.name)
    return " ".join(said) or f"No test of {node.name} has a failure that stands. `metadag why` shows what holds it."
