"""One run's hold on a project and its warehouse."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from metadag.errors import InputError
from metadag.execution.backend import Backend, connect
from metadag.execution.selection import selection
from metadag.ledger.events import Event, Stamp
from metadag.ledger.history import History
from metadag.periods import MAX_TIME, Spans
from metadag.planning import corrections
from metadag.planning.request import Request
from metadag.planning.state import ProjectState
from metadag.planning.steps import Step
from metadag.project.graph import Project
from metadag.project.nodes import Node, Role
from metadag.warehouse.runner import Options
from metadag.warehouse.session import Session

MOST_ATTEMPTS = 5


class FirstDo(Exception):
    """Raised by a step that can go on only after these others. `execute` does them, and starts it again."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps


def _as_it_is(run: "Run", step: Step) -> AbstractContextManager["Run"]:
    return nullcontext(run)


@dataclass
class Run:
    """What one task knows of its run."""

    project: Project
    backend: Backend
    request: Request
    selected: frozenset[str]
    """The nodes that this run has tasks for and was asked to run."""
    tests_apart: frozenset[str] = frozenset()
    """The tests that have a step of their own."""
    most_tasks: int = 1024
    """How many tasks a plan may be spread over: Airflow's `max_map_length`."""
    recreates: bool = False
    """Cosmos's `full_refresh`, for a node without batches."""
    only_if_changed: bool = False
    """Cosmos's WHEN_SEED_CHANGES."""
    open_as: Callable[["Run", Step], AbstractContextManager["Run"]] = field(default=_as_it_is)
    """Gives this run with the vars, profile and flags of another step's task."""
    attempts: Counter[Step] = field(default_factory=Counter)
    """How often this task has done another's step."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The tests that warned, with what they said."""
    _unrecorded: dict[str, History] = field(default_factory=dict, init=False)

    def first_do(self, steps: Iterable[Step]) -> None:
        """Stops the step in hand for these, unless they have been tried often enough."""
        if steps := [step for step in steps if self.attempts[step] < MOST_ATTEMPTS]:
            raise FirstDo(steps)

    def state(self) -> ProjectState:
        """As the ledger stood when the last lock was taken, with what this task has recorded since."""
        known: dict[str, History] = {}

        def records(nodes: list[Node]) -> list[History]:
            stored = self.backend.ledger.read(node.key for node in nodes)
            return [stored[node.key] for node in nodes]

        def history(node: Node) -> History:
            if node.id not in known:
                # Whoever asks for a node soon asks for what it reads, so one query fetches them together.
                stored = records([node, *self.project.inputs(node), *self.project.origins(node)])[0]
                if refusal := self.refusal(node, stored):
                    known[node.id] = History(refusal=refusal)
                elif stored.build or stored.building or len(stored.days) or not node.is_built:
                    known[node.id] = stored
                else:
                    known[node.id] = self._observe(node, stored)
            return known[node.id]

        return ProjectState(self.project, history, self.request, records)

    def stored(self, node: Node) -> History:
        """The node's record, and nothing that its table tells."""
        return self.backend.ledger.read([node.key])[node.key]

    def refusal(self, node: Node, stored: History) -> str | None:
        """Why the node can be neither built nor read: its record is damaged, another's, or of other days."""
        refusal = stored.refusal or corrections.other_owner(self.project, node, stored)
        is_refreshed = node.id in self.selected and corrections.is_refreshing(self.request, node, stored)
        if refusal or node.role is not Role.BATCHED or is_refreshed:
            return refusal
        refusal, earlier = corrections.other_calendar(node, stored), stored.traits.date_column
        if (refusal or earlier not in ("", node.date_column)) and self.is_unbuilt(node):
            return None
        if not refusal and earlier not in ("", node.date_column) and not self._holds_as_recorded(node, stored):
            return corrections.other_days(node, "date_column", earlier)
        return refusal

    def _holds_as_recorded(self, node: Node, stored: History) -> bool:
        """So it does after its date column was only renamed."""
        try:
            return not stored.days.where(lambda day: day.status == "built") or not any(
                corrections.losses(stored, self.backend.tables.count_rows(node))
            )
        except InputError:
            return False

    def _observe(self, node: Node, stored: History) -> History:
        """A relation that was never recorded may exist all the same, built by plain dbt."""
        if node.id not in self._unrecorded:
            seen = History(outside=self.backend.tables.kinds([node])[0] is not None)
            if node.role is Role.BATCHED and seen.outside:
                for event in self.discrepancies(node, stored):
                    seen.apply(event, Stamp("", 0))
            self._unrecorded[node.id] = seen
        seen = self._unrecorded[node.id]
        return replace(stored, days=seen.days, outside=seen.outside)

    def discrepancies(self, node: Node, history: History) -> list[Event]:
        """The events that would make the record of a batched model agree with its table."""
        tables = self.backend.tables
        # dbt replaces a view of that name with the first batch alone, so its rows count for nothing.
        if tables.kinds([node])[0] in (None, "view", "materialized_view"):
            return list(corrections.losses(history, None))
        if not len(history.days):
            return list(corrections.adoption(node, tables.count_rows(node)))
        return list(corrections.losses(history, tables.count_rows(node))) if self.has_lost_rows(node, history) else []

    def has_lost_rows(self, node: Node, history: History) -> bool:
        """Whether a table that exists lacks the newest rows that the ledger knows of."""
        if node.role is not Role.BATCHED:
            return node.role is Role.STORED and history.traits.has_rows and not self.backend.tables.has_rows(node)
        newest = corrections.newest_rows(history)
        return newest is not None and not self.backend.tables.has_rows(node, Spans.between(newest, MAX_TIME))

    def record(self, node: Node, events: Iterable[Event]) -> None:
        """Appends all of the events to the node's record, or none."""
        self.backend.ledger.append(node.key, list(events), Stamp(self.request.run, int(time.time())))

    @contextmanager
    def locked(
        self, exclusive: Iterable[str], shared: Iterable[str] = (), joint: Mapping[str, str] = {}
    ) -> Iterator[None]:
        """Holds these locks, and has the ledger read anew: whoever held them before may have written to it."""
        with self.backend.lock(exclusive, shared, joint):
            self.backend.ledger.forget()
            yield

    def writing(self, node: Node, jointly: bool = False) -> AbstractContextManager[None]:
        """Nobody else builds or reads the node, or builds what it reads. `jointly` admits this run's other batches."""
        read = [other.key for other in self.project.inputs(node) if other.is_built]
        return self.locked([], read, {node.key: self.request.run}) if jointly else self.locked([node.key], read)

    def is_unbuilt(self, node: Node) -> bool:
        return self.backend.tables.kinds([node])[0] is None


def open_run(session: Session, request: Request, rendered: Iterable[str], options: Options | None = None) -> Run:
    selected = selection(session, request, rendered)
    return Run(session.project, connect(session, options or Options()), request, selected)
