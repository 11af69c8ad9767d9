"""`metadag run`: chooses who runs the steps, and shows how that goes."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from metadag.cli import options, show
from metadag.cli.progress import Watcher
from metadag.cli.summary import Summary
from metadag.execution.selection import LeftOut, left_out, selection
from metadag.local.runner import LocalRunner, TaskEnd
from metadag.planning.state import ProjectState
from metadag.planning.steps import StepGraph, is_selected
from metadag.planning.task_ids import task_ids
from metadag.warehouse.session import Settings

_ONE_AT_A_TIME = (
    "Each task runs the project's on-run-start and on-run-end hooks, so tasks run one at a time. "
    "Give --threads if those hooks can run beside other tasks."
)


class Ended(NamedTuple):
    """How a run ended."""

    tasks: list[TaskEnd]
    left_out: list[LeftOut]
    unselected: frozenset[str]
    """The ids of the tasks that `--select` leaves with nothing to do."""
    summary: Summary = Summary()

    @property
    def selected_tasks(self) -> list[TaskEnd]:
        """Those worth telling a person about."""
        return [task for task in self.tasks if task.task not in self.unselected or task.state == "failed"]

    @property
    def has_failed(self) -> bool:
        return any(task.state not in ("success", "skipped") for task in self.tasks)


def run(
    settings: Settings, conf: dict[str, Any], verbose: bool, threads: int | None = None, in_airflow: bool = False
) -> Ended:
    """Bad input and a dead database are reported once, before any task."""
    request = options.request(conf)
    with _stopping_on_sigterm(), options.terminal() as terminal:
        with options.session(settings) as session:
            selected = selection(session, request, session.project.nodes)
            project = session.project
            watcher = Watcher(project, selected, show.console(terminal), verbose)
            for problem in project.problems_for(selected):
                watcher.warn(str(problem))
            watcher.warn_of(unmet := left_out(session, request, selected))
            ids = task_ids(StepGraph(project)) if request.conf.has_selection else {}
            unselected = frozenset(id for step, id in ids.items() if not is_selected(project, step, selected))
            # Only Cosmos and Airflow can say what their arguments and templates mean.
            if special := [node.name for node in project.in_order(selected & project.with_cosmos_arguments)]:
                watcher.warn(f"The meta.cosmos of {special[0]} changes how dbt runs, so this run starts an Airflow.")
            if not (in_airflow or special):
                if not threads and session.target["has_run_hooks"] and session.target["threads"] > 1:
                    watcher.warn(_ONE_AT_A_TIME)
                    threads = 1
                with watcher.watching():
                    runner = LocalRunner(session, request, selected, threads or session.target["threads"], watcher)
                    tasks = runner.run()
                    summary = Summary.of(ProjectState(project, {}, request), selected, runner.written)
                    return Ended(tasks, [*unmet, *runner.left_out], unselected, summary)
            from metadag.cli.in_airflow import Deployment

            deployment = Deployment(session, request, selected)
        return Ended(deployment.run(conf, watcher, verbose), unmet, unselected)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
