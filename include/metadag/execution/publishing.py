"""Building new rows aside, so that only days are written that pass `testing.before_publish` and have not shrunk."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from metadag.errors import GateError, WarehouseError
from metadag.execution import pinning, views
from metadag.execution.backend import StagedRows
from metadag.execution.run import Run
from metadag.ledger.events import Shrunk, Tested, Verdict, Withheld, WithheldFailure
from metadag.periods import ALL_DAYS, NO_DAYS, Span, Spans
from metadag.planning import assertions, by_day, closing, corrections, shrinking, withheld
from metadag.planning.state import ProjectState, onwards
from metadag.project.nodes import Assertion, Node
from metadag.warehouse.runner import Outcome

log = logging.getLogger("metadag")


@dataclass
class Cleared:
    """What may be written of a window, or of a table, for which ALL_DAYS stands."""

    days: Spans
    staged: StagedRows | None = None
    """Where the rows are. None if they are not built aside, and the model's SQL has yet to run."""
    withheld: Spans = NO_DAYS
    """The days that have failed or shrunk."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """How the tests ended on the table as it will be."""


@contextmanager
def checked_first(
    run: Run, node: Node, window: Span | None, recreate: bool, guarded: Spans = NO_DAYS
) -> Iterator[Cleared]:
    """Gives the days that the block is to write. The caller holds the node's lock, and has asked the gate."""
    days, had_withheld = Spans([window]) if window else ALL_DAYS, bool(run.stored(node).withheld)
    tests = [test for test in run.project.tests_aside(node) if test.id not in run.request.ignored_tests]
    cleared = Cleared(days)
    if not tests and not guarded:
        yield cleared
        if had_withheld:
            tidy(run, node, days)
        return
    state = _state(run, node)
    views.require(run, state, run.read_by(node))
    if unbuilt := [other.name for other in run.read_by(node) if not state.exists(other)]:
        raise GateError(f"{node.name} was not built: its tests read {unbuilt[0]}. Run that first, or select it too.")
    clean = {test: last for test in tests if (last := _standing_pass(state, test))}
    tidy(run, node)
    try:
        only_new = all(by_day.is_row_by_row(run.project, test) for test in tests)
        cleared.staged = run.backend.staging.stage(node, window, recreate, only_new)
        if guarded:
            _keep_shrunk_days(run, state, node, guarded, cleared)
        if tests:
            _withhold_failing_days(run, state, node, tests, cleared)
        yield cleared
        if cleared.days:
            _record_passes(run, node, tests, cleared.outcomes, clean)
    finally:
        try:
            tidy(run, node, days)
        except WarehouseError as error:
            log.warning("The relations beside %s were not removed. Its next run will do that. %s", node.name, error)


def tidy(run: Run, node: Node, days: Spans = NO_DAYS) -> None:
    """Removes what is left beside the node's table, and the withheld rows of these days if they are no longer."""
    still_withheld = Spans.union(one.days for one in run.stored(node).withheld)
    run.backend.staging.tidy(node, still_withheld, days - still_withheld)


def _state(run: Run, node: Node) -> ProjectState:
    return run.state(node, *run.project.read_aside(node))


def _keep_shrunk_days(run: Run, state: ProjectState, node: Node, guarded: Spans, cleared: Cleared) -> None:
    """Takes the days that would lose too many rows out of `cleared`."""
    assert cleared.staged
    old = run.backend.tables.count_rows(node, guarded)
    if not (found := shrinking.shrunk_days(state, node, old, cleared.staged.count_rows(guarded))):
        return
    days = left_out = shrinking.days_of(found)
    if state.is_ordered(node):
        # It goes in date order: the days before are written first, and those after were computed from the wrong rows.
        left_out = onwards(days)
        days = NO_DAYS if cleared.days - left_out else Spans(days.items[:1])
    cleared.withheld, cleared.days = days, cleared.days - left_out
    cleared.staged.keep_only(cleared.days)
    if not (found := [one for one in found if Spans([one.day]) & days]):
        return
    unrecorded = {one.day[0]: old[one.day[0]] for one in found if Spans([one.day]) - state.built(node)}
    run.record(node, [*corrections.as_they_are(node, unrecorded), Shrunk(days=found, saw=state.reading(node))])
    log.info(
        "%s %s has shrunk: %s.",
        node.name,
        node.batching.calendar.describe(days),
        shrinking.describe(state, node, found),
    )


def _withhold_failing_days(run: Run, state: ProjectState, node: Node, tests: list[Assertion], cleared: Cleared) -> None:
    """Takes failing days out of `cleared`, until the table would pass with the rest."""
    project, staged, window = run.project, cleared.staged, cleared.days
    assert staged
    has_days, now = node.incrementality or node.testing.days_max, run.request.now(project.calendar(node))
    narrowed = {test: bool(has_days and by_day.subject(project, test)) for test in tests}
    # Stored failures are those of the first rows that were withheld.
    unstored = {test for test, days in withheld.by_test(state, node).items() if days - window}
    failures: list[WithheldFailure] = []
    while cleared.days:
        log.info("Testing the new rows of %s: %s.", node.name, project.calendar(node).describe(cleared.days))
        cleared.outcomes, written = staged.test(cleared.days, narrowed, now, unstored)
        _raise_if_broken(run, node, cleared.outcomes)
        verdicts = {
            test: pinning.failure(state, test, outcome, outcome.seen, written if node.incrementality else NO_DAYS)
            for test in tests
            if (outcome := cleared.outcomes[test.id]).status == "fail"
        }
        if not (found := withheld.choose(state, node, verdicts, cleared.days, written - window)):
            break
        failures += found
        unstored |= {project.tests[one.test] for one in found}
        cleared.withheld |= (failed := Spans.union(one.days for one in found))
        # The later days of an ordered model were computed from the withheld rows.
        is_ordered = node.incrementality and state.is_ordered(node)
        cleared.days -= onwards(failed) if is_ordered else failed
        staged.withhold(failed, cleared.days)
    if failures:
        run.record(node, [Withheld(failures=failures)])
    for one in failures:
        log.error("%s", describe(state, project.tests[one.test], [one]))


def _raise_if_broken(run: Run, node: Node, outcomes: dict[str, Outcome]) -> None:
    if broken := [id for id, outcome in outcomes.items() if outcome.status == "error"]:
        run.record(node, [Tested(verdicts={}, broken=broken)])
        test, outcome = run.project.tests[broken[0]], outcomes[broken[0]]
        name = node.table.identifier
        is_unaliased = re.search(rf"\b{re.escape(name)}\.", outcome.sql, re.IGNORECASE)
        raise WarehouseError(
            f"The test {run.project.title(test)} could not run, so nothing was published. {outcome.message}"
            + (f"\nBefore publishing, its ref has another name. Write `as {name}` after it." if is_unaliased else "")
        )


def describe(state: ProjectState, test: Assertion, failures: list[WithheldFailure]) -> str:
    """A message that says how a test failed on new rows, and what is withheld."""
    node = state.project.subjects(test)[0]
    calendar, failed = state.project.calendar(node), Spans(one.failed for one in failures if one.failed)
    where = f"for {calendar.describe(failed)}" if all(one.failed for one in failures) else "as a whole"
    days = f" of {calendar.describe(Spans.union(one.days for one in failures))}" if node.incrementality else ""
    # Each batch counts a failure of no day anew.
    rows = sum(one.rows for one in failures if one.failed) or max(one.rows for one in failures)
    is_closed = Spans.union(one.days for one in failures) & closing.closed(state, node)
    again = (
        "Closed days are tried again only with --reopen."
        if is_closed
        else "Mend the data: the next routine run tries again."
    )
    text = (
        f"The test {state.project.label(test)} failed on {node.name} {where}: {rows:,} failing row(s). The new "
        f"rows{days} are withheld, and readers keep what they had. {again} "
        f"`metadag why -s {node.name}` shows the rows."
    )
    if node.incrementality and not failed:
        text += " If the test needs days that are not published yet, give it the meta `before_publish: false`."
    return text


def _standing_pass(state: ProjectState, test: Assertion) -> Verdict | None:
    """The test's verdict, if every row that is published has passed it."""
    last = assertions.verdict(state, test)
    return last if last and not last.is_failure and not assertions.untested(state, test) else None


def _record_passes(
    run: Run, node: Node, tests: list[Assertion], outcomes: dict[str, Outcome], clean: dict[Assertion, Verdict]
) -> None:
    """Spares the test task those that have seen all that it would: the whole table, or the new rows of a clean one."""
    state, verdicts = _state(run, node), {}
    for test in tests:
        outcome, last = outcomes[test.id], clean.get(test)
        saw_all = not outcome.seen or not node.incrementality
        adds_up = node.testing.days_max and last and len(test.parents) == 1 and last.compiled == outcome.compiled
        if outcome.status == "pass" and len(run.project.subjects(test)) == 1 and (saw_all or adds_up):
            passed = assertions.judge(state, test)
            passed = passed.but(unseen=NO_DAYS) if saw_all and passed.unseen else passed
            verdicts[test.id] = passed.but(compiled=outcome.compiled, passed_aside_in=run.request.run)
    run.record(node, [Tested(verdicts=verdicts)] if verdicts else [])
