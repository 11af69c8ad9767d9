"""Hands the steps of a graph to workers, and says in Airflow's words how each task has ended."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from multiprocessing.connection import wait
from typing import Literal, Protocol

from metadag.errors import UpstreamFailed
from metadag.execution.backend import Backend
from metadag.execution.run import Run, Written
from metadag.execution.selection import LeftOut
from metadag.local.worker import Job, Result, Worker
from metadag.planning.batches import Batch
from metadag.planning.request import Request
from metadag.planning.steps import Action, Step, StepGraph, has_work, is_selected
from metadag.planning.task_ids import task_ids
from metadag.warehouse.session import Session

State = Literal["success", "skipped", "failed", "upstream_failed"]
_SECONDS_BETWEEN_TICKS = 0.1


@dataclass(frozen=True)
class TaskEnd:
    """How one task ended. Public as the JSON of `metadag run`."""

    task: str
    batch: str | None
    state: State
    cause: str | None = None
    rows: int | None = None
    """Those that a batch has left in its days."""


class Watcher(Protocol):
    """Follows a run. Steps that have nothing to do are not reported."""

    def warn_of(self, left_out: Sequence[LeftOut]) -> None:
        """The ledger shows that these days are closed."""

    def began(self, job: Job) -> None:
        """A worker has taken the job."""

    def ended(self, job: Job, result: Result) -> None:
        """The job is over, well or badly."""

    def tick(self) -> None:
        """Called several times a second while jobs run."""


class LocalRunner:
    """One run of the selected nodes, with at most `threads` tasks at a time."""

    def __init__(
        self, session: Session, request: Request, selected: frozenset[str], threads: int, watcher: Watcher
    ) -> None:
        self._session, self._request, self._selected, self._watcher = session, request, selected, watcher
        self._threads = threads if session.allows_several_processes else 1
        self._graph = StepGraph(session.project)
        self._order = TopologicalSorter(self._graph.before)
        self._queue: list[Job] = []
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Job] = {}
        self._plans: dict[str | None, list[Batch]] = {}
        self._unfinished: Counter[Step] = Counter()
        self._failed: dict[Step, Exception | None] = {}
        self._ends: dict[tuple[Step, str | None], tuple[State, str | None, int | None]] = {}
        self.written: list[Written] = []
        self.left_out: Sequence[LeftOut] = ()

    def run(self) -> list[TaskEnd]:
        """Raises if the warehouse cannot be reached. An interrupt stops the running tasks on its way up."""
        self._order.prepare()
        try:
            self._connect()
            while self._order.is_active():
                for step in self._order.get_ready():
                    self._open(step)
                self._dispatch()
                if self._busy:
                    self._collect()
        finally:
            for worker in (workers := [*self._busy, *self._idle]):
                worker.stop(interrupt=worker in self._busy)
            for worker in workers:
                worker.wait_until_stopped()
        return sorted(self._task_ends(), key=lambda end: end.task)

    def _connect(self) -> None:
        self._idle.append(worker := self._new_worker())
        worker.start(None)
        while not (result := worker.receive()):
            pass
        if result.error:
            raise result.error
        self.left_out = result.left_out
        self._watcher.warn_of(self.left_out)

    def _new_worker(self) -> Worker:
        def make_run(backend: Backend) -> Run:
            return Run(self._session.project, backend, self._request, self._selected, self._graph.tests_apart)

        return Worker(self._session, make_run, [*self._busy, *self._idle])

    def _open(self, step: Step) -> None:
        """Queues the jobs of a step whose turn has come, or ends it if it has none."""
        if self._graph.is_stopped(step, self._failed):
            self._failed[step] = None
            self._ends[step, None] = ("upstream_failed", None, None)
        elif jobs := self._jobs(step):
            self._queue += jobs
            self._unfinished[step] = len(jobs)
            return
        else:
            self._ends[step, None] = ("skipped" if step.action is Action.BATCH else "success", None, None)
        self._order.done(step)

    def _jobs(self, step: Step) -> list[Job]:
        project = self._session.project
        if step.action is Action.BATCH:
            return [Job(step, batch) for batch in self._plans.get(step.node, ())]
        is_wanted = not self._request.conf.has_selection or is_selected(project, step, self._selected)
        return [Job(step)] if is_wanted and has_work(project, step, self._graph.tests_apart) else []

    def _dispatch(self) -> None:
        while len(self._busy) < self._threads and (job := next(filter(self._may_start, self._queue), None)):
            self._queue.remove(job)
            # The worker that finished last has the most in its caches.
            worker = self._idle.pop() if self._idle else self._new_worker()
            self._busy[worker] = job
            self._watcher.began(job)
            worker.start(job)

    def _may_start(self, job: Job) -> bool:
        if not job.batch or not job.step.node:
            return True
        running = sum(other.step == job.step for other in self._busy.values())
        return running < self._session.project.nodes[job.step.node].batching.most_at_once

    def _collect(self) -> None:
        ready = wait([worker.pipe for worker in self._busy], _SECONDS_BETWEEN_TICKS)
        for worker in [worker for worker in self._busy if worker.pipe in ready]:
            if result := worker.receive():
                self._finish(self._busy.pop(worker), result)
                self._idle += [worker] if worker.is_alive else []
        self._watcher.tick()

    def _finish(self, job: Job, result: Result) -> None:
        step, label = job.step, job.batch.label if job.batch else None
        self._watcher.ended(job, result)
        self.written += result.written
        self._ends[step, label] = ("success", None, sum(one.rows for one in result.written) if job.batch else None)
        if error := result.error:
            self._ends[step, label] = (
                ("upstream_failed", None, None) if isinstance(error, UpstreamFailed) else ("failed", str(error), None)
            )
            self._failed[step] = error
        if step.action is Action.PLAN:
            self._plans[step.node] = result.batches
        self._unfinished[step] -= 1
        if not self._unfinished[step]:
            self._order.done(step)

    def _task_ends(self) -> Iterator[TaskEnd]:
        for step, id in task_ids(self._graph).items():
            # It is no part of the dbt project, so it is listed only when it has something to say.
            if step.action is Action.ALERT and self._ends[step, None][0] != "failed":
                continue
            batches = [] if (step, None) in self._ends else self._plans[step.node]
            labels: list[str | None] = [batch.label for batch in batches] or [None]
            yield from (TaskEnd(id, label, *self._ends[step, label]) for label in labels)
