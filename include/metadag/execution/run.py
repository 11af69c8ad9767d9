"""One run's hold on a project and its warehouse."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from metadag.errors import GateError
from metadag.execution.selection import selection
from metadag.execution.site import Site, connect
from metadag.periods import DUSK, Spans
from metadag.planning import truth
from metadag.planning.facts import Facts
from metadag.planning.history import Event, History
from metadag.planning.request import Request
from metadag.project.graph import Project
from metadag.project.nodes import Node, Role
from metadag.warehouse.runner import Options
from metadag.warehouse.session import Session


@dataclass
class Run:
    project: Project
    site: Site
    request: Request
    selected: frozenset[str]
    """The nodes that this run has tasks for and was asked to run."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The tests that warned, with what they said."""
    _unrecorded: dict[str, History] = field(default_factory=dict)

    def facts(self) -> Facts:
        """As the ledger stands now."""
        self.site.ledger.forget()
        known: dict[str, History] = {}

        def history(node: Node) -> History:
            if node.id not in known:
                # Whoever asks for a node soon asks for what it reads, so one query fetches them together.
                near = (node, *self.project.inputs(node), *self.project.origins(node))
                stored = self.site.ledger.read(other.key for other in near)[node.key]
                is_recorded = stored.build or stored.building or len(stored.days) or not node.is_built
                known[node.id] = stored if is_recorded else self._observe(node, stored)
            return known[node.id]

        return Facts(self.project, history, self.request)

    def _observe(self, node: Node, stored: History) -> History:
        """A relation that was never recorded may exist all the same, built by plain dbt."""
        if node.id not in self._unrecorded:
            seen = History(outside=self.site.tables.kinds([node])[0] is not None)
            if node.role is Role.BATCHED and seen.outside:
                for kind, detail in self.discrepancies(node, stored):
                    seen.apply(Event(kind, "", 0, detail))
            self._unrecorded[node.id] = seen
        seen = self._unrecorded[node.id]
        return History(stored.head, seen.days, verdicts=stored.verdicts, baseline=stored.baseline, outside=seen.outside)

    def discrepancies(self, node: Node, history: History) -> list[truth.Draft]:
        """The events that would make the record of a batched model agree with its table."""
        tables = self.site.tables
        # dbt replaces a view of that name with the first batch alone, so its rows count for nothing.
        if tables.kinds([node])[0] in (None, "view", "materialized_view"):
            return list(truth.losses(history, None))
        if not len(history.days):
            return list(truth.adoption(node, tables.count_rows(node)))
        newest = truth.newest_rows(history)
        if newest is None or tables.has_rows(node, Spans.between(newest, DUSK)):
            return []
        return list(truth.losses(history, tables.count_rows(node)))

    def record(self, node: Node, drafts: Iterable[truth.Draft]) -> None:
        now = int(time.time())
        self.site.ledger.append(node.key, [Event(kind, self.request.run, now, detail) for kind, detail in drafts])

    def writing(self, node: Node, jointly: bool = False) -> AbstractContextManager[None]:
        """Nobody else builds or reads the node, or builds what it reads. `jointly` admits this run's other batches."""
        read = [other.key for other in self.project.inputs(node) if other.is_built]
        return self.site.lock([], read, {node.key: self.request.run}) if jointly else self.site.lock([node.key], read)

    def is_unbuilt(self, node: Node) -> bool:
        return self.site.tables.kinds([node])[0] is None

    def require_inputs(self, node: Node) -> None:
        """The ledger hears of a dropped table only from that table's own task, which this run may not have."""
        others = [other for other in self.project.inputs(node) if other.is_built and other.id not in self.selected]
        for other, kind in zip(others, self.site.tables.kinds(others), strict=True):
            if kind is None:
                raise GateError(
                    f"{node.name} was not built: it reads {other.name}, which is not in the warehouse. "
                    f"Run {other.name} first, or select it too."
                )


def open_run(session: Session, request: Request, rendered: Iterable[str], options: Options | None = None) -> Run:
    selected = selection(session, request, rendered)
    return Run(session.project, connect(session, options or Options()), request, selected)
