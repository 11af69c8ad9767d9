"""A task's steps, taken in this process."""

import time
import uuid
from typing import Any

from benchmarks.measures import Cost, cost_of
from metadag.execution import batches, plans
from metadag.execution.run import Run, open_run
from metadag.planning.batches import Batch
from metadag.planning.request import Request, read_conf
from metadag.project.nodes import Node
from metadag.sandbox.postgres import Postgres
from metadag.warehouse.session import Session


def new_run(session: Session, **conf: Any) -> Run:
    now = int(time.time())
    return open_run(session, Request(f"bench/{uuid.uuid4()}", now, now, read_conf(conf)), session.project.nodes)


def plan_and_build(session: Session, node: Node, server: Postgres, **conf: Any) -> tuple[Cost, Cost]:
    """The costs of a plan and of its only batch. Each reads the ledger afresh, as its task would."""
    planning, planned = new_run(session, **conf), list[Batch]()
    plan = cost_of(lambda: planned.extend(plans.plan(planning, node)), server)
    (batch,) = planned
    building = open_run(session, planning.request, session.project.nodes)
    return plan, cost_of(lambda: batches.build(building, node, batch), server)
