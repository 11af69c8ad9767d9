"""What each task is for."""

from dataclasses import dataclass, field
from typing import Any

from metadag.airflow.failed_days import Start
from metadag.planning.steps import Step


@dataclass(frozen=True)
class Scope:
    """What the tasks of one DAG or task group have in common."""

    nodes: frozenset[str]
    tests_apart: frozenset[str]
    """Tests that have a task of their own."""
    exclude: str
    shadowed_params: frozenset[str]


@dataclass(frozen=True)
class TaskSpec:
    """A task's step, and what else the task has to know."""

    scope: Scope = field(repr=False)
    step: Step
    batched: bool = False
    """Whether the step's node was batched in the manifest that the DAG was drawn from."""
    announces: bool = False
    schedule: str | None = None
    """For a task that waits on a node of another DAG: that DAG's cron string, if it has one."""
    start: Start | None = None
    """For a task that goes on past failed days."""
    plans: frozenset[str] = frozenset()
    """For the task that alerts: the ids of the plan tasks before it."""
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)
    """Cosmos's operator arguments. A mapped task would serialize their repr, which differs between parses."""

    def __deepcopy__(self, memo: object) -> "TaskSpec":
        return self
