"""Writing one window of a batched model, and recording every day that this changes."""

import logging
from collections import Counter

from metadag.execution.run import Run
from metadag.ledger.events import Began, Changed, Described, Event, Lost
from metadag.periods import NO_DAYS, Span, Spans
from metadag.planning import changes, planner
from metadag.planning.changes import Change, Search
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node

log = logging.getLogger("metadag")


class StartOver(Exception):
    """The batch was stopped before its commit, because it has to run alone, in date order or with a wider search."""


def write(run: Run, state: ProjectState, node: Node, window: Span, jointly: bool) -> None:
    """The caller holds the model's lock, which with `jointly` it shares with other batches."""
    days, history, calendar = Spans([window]), state.history(node), node.batching.calendar
    if jointly and (history.recreate or state.is_ordered(node)):
        raise StartOver
    # A full refresh that an earlier run left unfinished is not for a run with dates to finish: it builds too little.
    recreate = history.recreate and run.request.routine
    # Taken before the build, which may read later writes but never earlier ones.
    built = planner.built_event(state, node, window)
    others = OtherDays(run, state, node, window, jointly)
    dropped = [Lost(days=state.built(node))] if recreate and state.built(node) else []
    hooked = run.backend.tables.follow(node) if node.hooks_write and not recreate and not run.is_unbuilt(node) else None
    search = Search(history.traits.keys_cross, others.reach > 0, is_first_build=not history.days.overlapping(*window))
    run.record(node, [*dropped, Began(days=days)])
    if recreate:
        others.built = NO_DAYS

    run.backend.dbt.build_batch(node, window, recreate, others.notice, search)

    others.changed |= hooked() - days if hooked else NO_DAYS
    units = planner.counted_units(calendar, run.backend.tables.count_rows(node, days | others.changed))
    own = [unit for unit in units if window[0] <= unit[0] < window[1]]
    run.record(node, [built.but(rows=own), *others.outcome(units)])
    log.info("Built %s %s: %s rows.", node.name, calendar.label(window), f"{sum(rows for *_, rows in own):,}")
    if left := others.left_behind(own):
        log.warning(
            "%s keeps %s row(s) of %s that its SQL no longer gives, because %s removes no row. If they should go, "
            "set incremental_strategy: replace_window in %s and build those days again, or delete them by hand.",
            *(node.name, f"{sum(left.values()):,}", calendar.describe(Spans(left)), node.strategy.name, node.file),
        )
    if others.changed:
        log.info("It also changed rows of %s, which count as written.", calendar.describe(others.changed))
    if others.overwritten:
        log.info(
            "%s has to be built again, so that later rows replace earlier ones.", calendar.describe(others.overwritten)
        )


class OtherDays:
    """What one batch does to the days outside its window."""

    def __init__(self, run: Run, state: ProjectState, node: Node, window: Span, jointly: bool) -> None:
        self._run, self._node, self._window, self._jointly = run, node, window, jointly
        self._traits = state.history(node).traits
        self._is_ordered = state.is_ordered(node)
        self._filled = NO_DAYS
        self._given: Counter[int] | None = None
        self.built = state.built(node)
        self.reach = self._traits.reach if node.batching.may_be_ordered and not self._is_ordered else 0
        self.changed = self.overwritten = NO_DAYS

    def notice(self, change: Change) -> None:
        """Called before a write is committed. The days are marked first, so that no crash can hide the change."""
        node, window = self._node, self._window
        if change.is_unaccounted:
            log.info("%s replaces rows of other days. The batch is undone, and looks for them from now on.", node.name)
            self._describe(keys_cross=True)
            raise StartOver
        self._check_order(change)
        changed = change.days - Spans([window])
        overwritten = changes.overwritten(node, window, change, self.reach) & self.built
        if self._jointly and (changed or overwritten):
            raise StartOver
        if new := (changed | overwritten) - self.changed - self.overwritten:
            self._run.record(node, [Lost(days=new, written=True)])
        if (reach := changes.reach(node, window, change)) > self._traits.reach:
            self._describe(reach=reach)
        self.changed, self.overwritten = self.changed | changed, self.overwritten | overwritten
        self._filled |= change.filled
        if change.rows is not None and node.strategy.keys:
            self._given = (self._given or Counter()) + Counter(change.rows)

    def left_behind(self, own: list[tuple[int, int, int]]) -> dict[Span, int]:
        """For each day of the window that holds more rows than a keyed batch gave it, how many more."""
        # Where later batches write to earlier days, a day has more than its own batch's rows by design.
        if (given := self._given) is None or self._traits.reach:
            return {}
        return {(start, end): rows - given[start] for start, end, rows in own if rows > given[start]}

    def _check_order(self, change: Change) -> None:
        node, traits = self._node, self._traits
        if change.reads_itself and not self._is_ordered and node.batching.may_be_ordered:
            log.info(
                "%s reads its own table, so it is ordered from now on. `ordered: false` says otherwise.", node.name
            )
            self._describe(reads_itself=node.code)
            raise StartOver
        # Only other SQL can end that, not a window for which the same SQL takes another branch.
        if traits.reads_itself not in (None, node.code) and change.reads_itself is not None:
            self._describe(reads_itself=node.code if change.reads_itself or node.reads_itself else None)

    def _describe(self, **traits: object) -> None:
        self._run.record(self._node, [Described().but(**traits)])
        self._traits = self._traits.but(**traits)

    def outcome(self, units: list[tuple[int, int, int]]) -> list[Event]:
        """The event that follows the batch's own, given the rows that its days and the changed ones now hold."""
        window = Spans([self._window])
        # Within the window too, a later day's row may have replaced all that an earlier day was given.
        days = self.changed | ((self._filled & window) - Spans(unit[:2] for unit in units))
        rows = [unit for unit in units if not self._window[0] <= unit[0] < self._window[1]]
        kept = days & ((self.built - self.overwritten) | window)
        return [Changed(days=days, rows=rows, kept=kept)] if days else []
