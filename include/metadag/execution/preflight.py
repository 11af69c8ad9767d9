"""Refusing, before anything is written, a run that only the ledger shows to be impossible."""

from metadag.errors import InputError
from metadag.execution import closed_days
from metadag.execution.gating import describe
from metadag.execution.preview import Preview
from metadag.execution.run import Run
from metadag.planning import planner
from metadag.project.nodes import Node


def check(run: Run) -> None:
    """Raises InputError if the run asks for closed days, or for days that the target of `defer_to` holds back."""
    conf = run.request.conf
    closed_days.check_run(run)
    if not (conf.defer_to and conf.has_dates):
        return
    for plan in Preview(run).plans():
        if held := planner.fatal(run.request, plan.node, plan.holds):
            raise InputError(
                f"{describe(plan.node, held[0])} Choose days that have passed in the target {conf.defer_to}, as "
                f"`metadag status --target {conf.defer_to}` shows them, or select that upstream too."
            )


def check_before(run: Run, node: Node) -> None:
    """The same, in the tasks that no selected node is built before."""
    conf = run.request.conf
    above = run.project.ancestors(node) if conf.full_refresh or conf.has_dates else None
    if above is not None and not any(other.is_built and other.id in run.selected for other in above):
        check(run)
