"""Tasks leave their models' days in Airflow's database, so that the calendar page needs no warehouse login."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from airflow.sdk import BaseXCom

from metadag.execution.calendar import XCOM_KEY, publication, snapshots
from metadag.execution.run import Run
from metadag.planning import scope
from metadag.project.nodes import Node

log = logging.getLogger("metadag")

_BATCHES_BETWEEN = 5
"""A long build shows its progress, and a routine one pays nothing for it."""


@contextmanager
def updating_calendar(run: Run, node: Node | None, context: Any, rendered: frozenset[str]) -> Iterator[None]:
    """Publishes when the block ends, however it ends. `rendered` are the nodes that have tasks in this DAG."""
    failed = True
    try:
        yield
        failed = False
    finally:
        try:
            if node:
                publish(run, node, context["ti"], rendered, failed)
        except Exception as error:
            # The calendar must neither fail a task nor hide why it failed.
            log.warning("The calendar was not updated: %s", error)


def publish(run: Run, node: Node, ti: Any, rendered: frozenset[str], failed: bool) -> None:
    """Stores the node's days as an XCom for the calendar, with those of nodes below it whose tasks will not run.

    A batch task does so only at every few batches, or after a failure.
    """
    # A historical run overlooks freshness tests, and the calendar must not.
    run.forget()
    run = replace(run, request=replace(run.request, historical=False))
    if ti.map_index >= 0:
        # After a failed batch the test task does not run, so the batches that follow have to speak for it.
        failed = failed or bool(run.stored(node).days.where(lambda day: day.status == "writing"))
        if not failed and not run.failed_tests and (ti.map_index + 1) % _BATCHES_BETWEEN:
            return
    # Whoever will not get a turn in this run would go on showing days that are now stale or blocked.
    silent = rendered if failed else rendered - run.selected
    nodes = run.project.in_order({node.id} | (_below(run, node) & silent if silent else set()))
    tested = scope.tested_with(run.project, nodes)
    if nodes[1:]:
        state = run.state(*nodes, *tested, *run.project.ancestors_of(nodes))
    else:
        state = run.state_for_gate(node, also=run.around(*tested))
    _replace(ti, snapshots(state, nodes, lambda related: run.state(*related), rendered), run.failed_tests)


def _below(run: Run, node: Node) -> set[str]:
    """With the other subjects of its tests, and what is below those."""
    project = run.project
    found = {node.id} | {subject.id for test in project.tests_of(node) for subject in project.subjects(test)}
    for other in project.nodes.values():
        if not found.isdisjoint(other.parents):
            found.add(other.id)
    return found


def _replace(ti: Any, models: list[dict[str, Any]], failed_tests: set[str]) -> None:
    """Takes this task's last publication away, so that the table does not grow with every run.

    BaseXCom stores the value itself. A custom backend would store a reference that the API server may not follow.
    """
    place = {"key": XCOM_KEY, "dag_id": ti.dag_id, "task_id": ti.task_id, "map_index": ti.map_index}
    earlier = BaseXCom.get_one(**place, run_id=ti.run_id, include_prior_dates=True)
    if models or failed_tests:
        BaseXCom.set(**place, run_id=ti.run_id, value=publication(ti.run_id, models, failed_tests))
    if earlier and earlier["run"] != ti.run_id:
        BaseXCom.delete(**place, run_id=earlier["run"])
