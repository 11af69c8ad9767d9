"""What `plan` and `status` show. Nothing here writes to the warehouse."""

from collections.abc import Iterable
from copy import deepcopy

from metadag.execution.reconcile import corrections_for
from metadag.execution.run import Run
from metadag.ledger.events import BuiltNode, Event, Loaded, Stamp, Tested
from metadag.ledger.history import History
from metadag.periods import Spans
from metadag.planning import assertions, corrections, gate, planner
from metadag.planning.state import ProjectState
from metadag.planning.steps import Action, Edge, StepGraph, is_selected, tests_run_by
from metadag.project.nodes import Node, Role


class Preview:
    """A private copy of the ledger, already in line with the warehouse."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._histories: dict[str, History] = {}
        self._stored = run.state()

    def state(self) -> ProjectState:
        return ProjectState(self._run.project, self._history, self._run.request, self._records)

    def _records(self, nodes: list[Node]) -> list[History]:
        stored = self._stored.records(nodes)
        return [self._histories.get(node.id, record) for node, record in zip(nodes, stored, strict=True)]

    def _history(self, node: Node) -> History:
        if node.id not in self._histories:
            run = self._run
            history = self._histories[node.id] = deepcopy(self._stored.history(node))
            if history.refusal:
                return history
            if node.role is Role.BATCHED:
                record = self._stored.records([node])[0]
                history.days = deepcopy(record.days)
                self._suppose(node, corrections_for(run, self._stored, node, record))
            elif node.watch and history.look:
                look, days = run.backend.tables.scan_source(node, history.look, run.request.clock)
                self._suppose(node, [Loaded(days=days, look=look)])
            if node.id in run.selected and node.role is Role.BATCHED:
                history.outside = False
        return self._histories[node.id]

    def _suppose(self, node: Node, events: Iterable[Event]) -> None:
        request = self._run.request
        for event in list(events):
            self._history(node).apply(event, Stamp(request.run, request.clock))

    def plans(self) -> list[planner.Plan]:
        """Plays the run's steps through, supposing that every build finds rows and every test passes."""
        project, selected, plans = self._run.project, self._run.selected, {}
        graph = StepGraph(project)
        # Only the tests that gate a step bear on a plan.
        gates = {step for edges in graph.before.values() for step, edge in edges.items() if edge is Edge.GATES}
        for step in graph.in_order():
            if not step.node or not is_selected(project, step, selected):
                continue
            node = project.nodes[step.node]
            if step.action is Action.PLAN:
                plans[node.id] = self._build_batches(node)
            elif step.action is Action.BUILD and not gate.holds(self.state(), node):
                self._history(node).outside = False
                self._suppose(node, [BuiltNode(code=node.code, saw=self.state().visible(node))])
            for test in tests_run_by(project, step, graph.tests_apart) if step in gates else ():
                verdict = assertions.judge(self.state(), test)
                self._suppose(project.subjects(test)[0], [Tested(verdicts={test.id: verdict})])
        return [plans[node.id] for node in project.in_order(plans)]

    def _build_batches(self, node: Node) -> planner.Plan:
        self._suppose(node, corrections.links(self.state(), node))
        self._suppose(node, corrections.full_refresh(self.state(), node))
        self._suppose(node, corrections.description(node, self._history(node)))
        plan = planner.plan(self.state(), node)
        for batch in plan.batches:
            rows = [(*unit, 1) for unit in node.batching.calendar.units(Spans([batch]))]
            self._suppose(node, [planner.built_event(self.state(), node, batch).but(rows=rows)])
        return plan
