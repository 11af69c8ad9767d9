"""Running tests, and recording which days they passed."""

import logging
from collections import deque
from collections.abc import Callable, Iterable

from metadag.errors import GateError, WarehouseError
from metadag.execution import sources, views
from metadag.execution.run import Run
from metadag.ledger.events import Announced, Tested, Verdict
from metadag.periods import ALL_DAYS, NO_DAYS, Calendar, Spans
from metadag.planning import assertions, scope
from metadag.planning.state import ProjectState
from metadag.project.nodes import Assertion, Node
from metadag.warehouse.runner import Outcome

log = logging.getLogger("metadag")

_MOST_PINNING_QUERIES = 200
_YEARS_TO_PIN = 30


def run_tests(run: Run, tests: Iterable[Assertion]) -> None:
    """Raises if a test could not run, or failed in a way that concerns this run."""
    project, tests = run.project, list(tests)
    parents = project.in_order(id for test in tests for id in test.parents)
    read = project.in_order(n.id for p in parents for n in ((*project.inputs(p), p) if p.is_live else (p,)))
    sources.watch(run, read)
    homes = [f"the tests of {project.subjects(test)[0].key}" for test in tests if test.parents]
    failures, errors = [], []
    with run.locked(homes, [node.key for node in read if node.is_built]):
        state = run.state(*parents)
        views.require(run, state, read)
        tests = [test for test in tests if assertions.applies(state, test) and _can_run(state, test)]
        if not tests:
            return
        windows = {test: assertions.window(state, test) for test in tests}
        calendars = {
            test: project.calendar(project.subjects(test)[0]) if test.parents else Calendar() for test in tests
        }
        # Made before the tests run, so that they vouch for no write that lands meanwhile.
        passes = {test: assertions.judge(state, test) for test in tests if test.parents}
        for test, days in windows.items():
            log.info("Testing %s on %s.", test.name, calendars[test].describe(days) if days else "the whole table")
        now = {test: run.request.now(calendars[test]) for test in tests}
        outcomes = run.backend.dbt.test(windows, now)
        if widened := {
            test: ALL_DAYS for test in passes if _has_new_sql(state, test, outcomes[test.id], windows[test])
        }:
            log.info("The SQL of %s has changed, so every day is tested.", ", ".join(test.name for test in widened))
            outcomes |= run.backend.dbt.test(widened, now)
            windows |= widened
        verdicts: dict[Node, dict[str, Verdict]] = {}
        for test in tests:
            outcome, verdict = outcomes[test.id], passes.get(test)
            if outcome.status == "error":
                errors.append(f"The test {test.name} could not run. {outcome.message}")
                continue
            if outcome.status == "warn":
                run.warnings[test.name] = outcome.message
                log.warning("The test %s warns: %s", test.name, outcome.message)
            if outcome.status == "fail":
                pinned, whole = _pin(state, test, outcome, outcome.seen or windows[test])
                verdict = verdict and assertions.judge(state, test, pinned, whole)
                message = _describe(state, test, outcome, NO_DAYS if whole else pinned)
                log.error("%s%s", message, outcome.sql and f"\nThis query shows the rows:\n{outcome.sql.strip()}")
                if whole or pinned & _concern(state, test):
                    failures.append(message)
            elif verdict:
                _warn_if_softened(state, test)
            if verdict:
                verdict = verdict if verdict.whole else verdict.but(compiled=outcome.compiled)
                verdicts.setdefault(project.subjects(test)[0], {})[test.id] = verdict
        for home, recorded in verdicts.items():
            run.record(home, [Tested(verdicts=recorded)])
    if failures or errors:
        raise (GateError if failures else WarehouseError)("\n".join([*failures, *errors]))


def _has_new_sql(state: ProjectState, test: Assertion, outcome: Outcome, window: Spans | None) -> bool:
    """A var or an environment variable can change a test, and only its compiled SQL shows that."""
    last = assertions.verdict(state, test)
    return bool(last and last.compiled and outcome.compiled not in ("", last.compiled) and window != ALL_DAYS)


def _warn_if_softened(state: ProjectState, test: Assertion) -> None:
    for origin, days in assertions.softened(state, test).items():
        log.warning(
            "The test %s failed, and passes now that it has been changed. %s %s still has the rows that it had then. "
            "If their source has been mended, run with those dates.",
            *(test.name, origin.name, origin.batching.calendar.describe(days)),
        )


def _can_run(state: ProjectState, test: Assertion) -> bool:
    project = state.project
    parents = [project.nodes[id] for id in test.parents]
    read = [node for parent in parents for node in (parent, *(project.inputs(parent) if parent.is_live else ()))]
    if unbuilt := [node.name for node in read if not state.exists(node)]:
        log.info("The test %s waits: %s has not been built.", test.name, unbuilt[0])
    return not unbuilt


def _concern(state: ProjectState, test: Assertion) -> Spans:
    """A run for certain days goes on past a failure on other days. The ledger keeps those blocked."""
    request, subject = state.request, state.project.subjects(test)[0]
    if request.routine:
        return ALL_DAYS
    origins = state.batched_shown(subject)
    written = Spans.union(state.built(origin) & state.history(origin).days.of_run(request.run) for origin in origins)
    return written | request.named_days(state.project.calendar(subject))


def _pin(state: ProjectState, test: Assertion, outcome: Outcome, window: Spans | None) -> tuple[Spans, bool]:
    """The days that fail, and whether something fails that belongs to none."""
    if not window or not outcome.fails_on:
        return NO_DAYS, True
    fails_on, subject = outcome.fails_on, state.project.subjects(test)[0]
    calendar = state.project.calendar(subject)
    today = calendar.shift(state.request.now(calendar), 1)
    origins = state.batched_shown(subject)
    known = Spans.union(state.built(origin) for origin in origins)
    known = known or Spans.between(calendar.add_days(today, -366 * _YEARS_TO_PIN), today)
    pinned = _bisect(list(calendar.units(window & calendar.widen(known))), lambda days: fails_on(days, False))
    return pinned, not pinned or fails_on(window - pinned, True)


def _bisect(units: list[tuple[int, int]], fails_on: Callable[[Spans], bool]) -> Spans:
    """When the queries run out, whole ranges are pinned: too many days, but never too few."""
    queue, pinned = deque([units]), []
    for _ in range(_MOST_PINNING_QUERIES):
        if queue and (part := queue.popleft()) and fails_on(Spans(part)):
            if len(part) == 1:
                pinned += part
            else:
                queue += [part[: len(part) // 2], part[len(part) // 2 :]]
    return Spans([*pinned, *(unit for part in queue for unit in part)])


def _describe(state: ProjectState, test: Assertion, outcome: Outcome, days: Spans) -> str:
    subjects = state.project.subjects(test)
    found = f"{outcome.rows:,} failing row(s)" if outcome.rows else outcome.message
    if not subjects:
        return f"The test {test.name} failed: {found}."
    where = f"for {state.project.calendar(subjects[0]).describe(days)}" if days else "as a whole"
    text = f"The test {test.name} failed on {', '.join(subject.name for subject in subjects)} {where}: {found}."
    origins = state.batched_shown(subjects[0])
    if origins and not test.is_freshness:
        again = "those days again" if days else "the newest batch again, and a run with dates any older day"
        text += f" Mend the data: the next routine run builds {again}."
        if days and "unique" in test.id:
            text += " If a row has moved to another day, also run with the date that it left, which still has its copy."
    for origin in origins:
        if adopted := days & state.days(origin, lambda day: day.adopted):
            label = origin.batching.calendar.describe(adopted)
            text += f" {label} of {origin.name} was adopted, and is built again only by a run with those dates."
        if days and origin.strategy.keys:
            text += f" The strategy of {origin.name} never removes rows, so bad rows may have to be deleted by hand."
    return text


def run_unit_tests(run: Run, node: Node) -> None:
    """Runs the node's unit tests, and raises if any fails."""
    tests = [
        test for test in run.project.unit_tests if test.model == node.id and test.id not in run.request.ignored_tests
    ]
    # dbt takes the column types of the input `this` from the table.
    if any(test.reads_this for test in tests) and run.is_unbuilt(node):
        log.info("The unit tests that read %s itself wait until it exists.", node.name)
        tests = [test for test in tests if not test.reads_this]
    outcomes = run.backend.dbt.unit_test(tests) if tests else {}
    bad = {test.name: outcomes[test.id] for test in tests if test.id in outcomes and outcomes[test.id].is_bad}
    if bad:
        error = GateError if any(outcome.status == "fail" for outcome in bad.values()) else WarehouseError
        lines = [f"The unit test {name} failed, so {node.name} was not built. {o.message}" for name, o in bad.items()]
        raise error("\n".join(lines))


def announce(run: Run, node: Node, is_retry: bool = False) -> Spans | None:
    """The days to tell others of, once for each write, when all of the node's tests have passed on it."""
    with run.locked([f"the tests of {node.key}"]):
        state = run.state(node, *scope.tested_with(run.project, [node]))
        history = state.history(node)
        tests = [test for test in run.project.tests_of(node) if assertions.applies(state, test)]
        pending = (assertions.untested(state, test) | assertions.failed(state, test) for test in tests)
        if not node.is_built or any(pending):
            return None
        if history.last_write <= history.announced:
            # Airflow sends the event only when the task succeeds, so that of an earlier try was lost.
            last, request = history.announcement, run.request
            is_lost = is_retry and (last.get("run"), last.get("clears")) == (request.run, request.clears)
            return Spans(last["days"]) if is_lost else None
        shown, told = state.shown(node), history.announced_saw
        days = Spans.union(state.written(o, told.get(o.key, 0), shown[o.key]) for o in state.batched_shown(node))
        run.record(node, [Announced(days=days, saw=shown, clears=run.request.clears)])
        return days
