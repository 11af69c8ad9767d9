"""A task's steps, taken in this process."""

import time
import uuid
from dataclasses import replace
from typing import Any

from benchmarks.measures import Cost, cost_of
from metadag.execution import batches, plans
from metadag.execution.execute import execute
from metadag.execution.run import Run, Written, open_run
from metadag.planning.batches import Batch
from metadag.planning.request import Request, read_conf
from metadag.planning.steps import Action, StepGraph, has_work, is_selected
from metadag.project.nodes import Node
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session


def new_run(session: Session, **conf: Any) -> Run:
    now = int(time.time())
    return open_run(session, Request(f"bench/{uuid.uuid4()}", now, now, read_conf(conf)), session.project.nodes)


def whole_run(session: Session, **conf: Any) -> list[Written]:
    """Does every selected step of one run, and returns what they wrote."""
    graph, opened, plans_of = StepGraph(session.project), new_run(session, **conf), dict[str | None, list[Batch]]()
    for step in graph.in_order():
        if is_selected(session.project, step, opened.selected) and has_work(session.project, step, graph.tests_apart):
            for batch in plans_of[step.node] if step.action is Action.BATCH else [None]:
                planned = execute(replace(opened, tests_apart=graph.tests_apart), step, batch)
                plans_of.setdefault(step.node, planned)
    return opened.written


def plan_and_build(session: Session, node: Node, server: Postgres, **conf: Any) -> tuple[Cost, Cost]:
    """The costs of a plan and of its only batch. Each reads the ledger afresh, as its task would."""
    planning, planned = new_run(session, **conf), list[Batch]()
    plan = cost_of(lambda: planned.extend(plans.plan(planning, node)), server)
    (batch,) = planned
    building = open_run(session, planning.request, session.project.nodes)
    return plan, cost_of(lambda: batches.build(building, node, batch), server)
