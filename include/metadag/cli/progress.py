"""What `metadag run` shows while its tasks run."""

import logging
import time
from collections import Counter
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from metadag.execution.run import Run
from metadag.execution.selection import LeftOut, describe

_WIDEST_NAME = 40


class Watcher(logging.Handler):
    """Follows the tasks through their callbacks, and passes on metadag's own warnings."""

    def __init__(self, run: Run, console: Console) -> None:
        super().__init__(logging.WARNING)
        self.causes: dict[tuple[str, str | None], str] = {}
        self.interrupted = False
        self.bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.completed}/{task.total} nodes"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_interactive,
        )
        self._run, self._console = run, console
        self._unseen = {node.id for node in run.project.in_order(run.selected) if node.is_built}
        self._total = len(self._unseen)
        self._line = self.bar.add_task("Starting Airflow", total=self._total)
        self._width = min(max((len(run.project.nodes[id].name) for id in run.selected), default=0), _WIDEST_NAME)
        self._planned: dict[str, int] = {}
        self._started: Counter[str] = Counter()
        self._since = 0.0
        self._said: set[str] = set()

    def callbacks(self) -> dict[str, Any]:
        # Functions, because Airflow copies a task's arguments deeply, and would copy a method's object with them.
        return {
            "on_execute_callback": lambda context: self._began(context),
            "on_success_callback": lambda context: self._succeeded(context),
            "on_failure_callback": lambda context: self._failed(context),
        }

    def emit(self, record: logging.LogRecord) -> None:
        # Errors fail their task, and the summary gives them.
        is_warning = record.name == "metadag" and record.levelno == logging.WARNING
        if is_warning and not self.interrupted and record.getMessage() not in self._said:
            self.warn(record.getMessage())

    def warn_of(self, left_out: list[LeftOut]) -> None:
        """Says once what the tasks will each log."""
        self._said.update(line for part in left_out for line in describe([part]))
        for line in describe(left_out):
            self.warn(line)

    def warn(self, message: str) -> None:
        self._console.print(Text.assemble(("! ", "yellow"), message), soft_wrap=True)

    def _began(self, context: Any) -> None:
        self._stop_if_interrupted()
        task, self._since = context["task"], time.monotonic()
        self._started[task.task_id] += 1
        self._unseen.discard(task.duty.node)
        done = max(self._total - len(self._unseen) - 1, 0)
        self.bar.update(self._line, description=" ".join(self._describe(task)), completed=done)

    def _succeeded(self, context: Any) -> None:
        task, project = context["task"], self._run.project
        node, step = project.nodes.get(task.duty.node), _step(task)
        is_idle = node and step == "test" and not task.duty.test and not project.tests_of(node)
        if not node or (node.id in self._run.selected and not is_idle):
            name, doing = self._describe(task)
            if step == "plan":
                count = self._planned[name] = len(context["ti"].xcom_pull(task_ids=task.task_id) or [])
                doing = f"plan: {count} batch(es)" if count else "plan: nothing to build"
            self._print(("✓", "green"), name, doing)
        self._stop_if_interrupted()

    def _failed(self, context: Any) -> None:
        self._stop_if_interrupted()
        task = context["task"]
        self.causes[task.task_id, task.batch["label"] if _step(task) == "batch" else None] = str(context["exception"])
        name, doing = self._describe(task)
        self._print(("✗", "bold red"), name, f"{doing} failed")

    def _describe(self, task: Any) -> tuple[str, str]:
        project, step = self._run.project, _step(task)
        name = project.nodes[task.duty.node].name if task.duty.node else ""
        if step == "batch":
            return name, f"batch {self._started[task.task_id]}/{self._planned[name]} {task.batch['label']}"
        return name, f"test {project.tests[task.duty.test].name}" if task.duty.test else step

    def _print(self, mark: tuple[str, str], name: str, doing: str) -> None:
        took = (f"  {time.monotonic() - self._since:.1f} s", "dim")
        self._console.print(Text.assemble(mark, f" {name:{self._width}}  {doing}", took), soft_wrap=True)

    def _stop_if_interrupted(self) -> None:
        """Airflow takes Ctrl-C inside a task for that task's failure, and would go on to the next."""
        if self.interrupted:
            raise KeyboardInterrupt


def _step(task: Any) -> str:
    from metadag.airflow import operators

    steps = {
        operators.MetaPlanOperator: "plan",
        operators.MetaBatchOperator: "batch",
        operators.MetaTestOperator: "test",
        operators.MetaFreshnessOperator: "freshness",
    }
    return steps.get(type(task), "build")
