"""What a user's callback may ask about its task."""

import logging
from typing import Any

from metadag.airflow.operators import StepOperator
from metadag.airflow.task_context import open_task
from metadag.errors import MetadagError
from metadag.execution import explaining
from metadag.periods import ALL_DAYS

log = logging.getLogger("metadag")


def failure_causes(context: Any) -> list[dict[str, Any]]:
    """In a task's `on_failure_callback`: the causes that `metadag why --json` gives for its node, without any rows.

    Empty for a task that is not metadag's, or if the warehouse cannot be asked.
    """
    task = context["task"]
    if not isinstance(task, StepOperator) or not task.spec.step.node:
        return []
    stock = task.make_stock(context)
    # Compiling a test's query is no run of dbt that the user would want to hear of.
    stock.callback = None
    try:
        with open_task(task.spec, stock, context, even_unselected=True) as run:
            assert run
            return list(explaining.why(run, run.project.nodes[task.spec.step.node], ALL_DAYS, 0)["causes"])
    except MetadagError as error:
        log.warning("The causes of the failure are not known. %s", error)
        return []
