"""Deleting the days that are older than a model's `keep_days`."""

import logging

from metadag.execution.run import Run, Written
from metadag.ledger.events import Expired
from metadag.planning import expiry, scope
from metadag.project.nodes import Node

log = logging.getLogger("metadag")


def expire(run: Run, node: Node) -> None:
    """Deletes the days that are due to expire. The caller holds the model's lock, so no reader is being built."""
    if not node.keep_days or not run.request.routine or run.request.historical:
        return
    state, calendar = run.state(*scope.with_readers(run.project, node)), node.batching.calendar
    planned = expiry.plan(state, node)
    for cause, days in planned.kept.items():
        log.warning("%s %s is not deleted yet: %s.", node.name, calendar.describe(days), cause)
    # Recorded first, so that no reader takes the days for empty. After a crash the next run deletes their rows.
    run.record(node, [Expired(days=planned.days)] if planned.days else [])
    days = run.stored(node).expired & expiry.too_old(state, node)
    if days and not run.is_unbuilt(node) and run.backend.tables.has_rows(node, days):
        run.backend.tables.delete_days(node, days)
    if planned.days:
        run.written.append(Written(node.id, expired=planned.days))
        log.info("Deleted %s %s, as keep_days is %s.", node.name, calendar.describe(planned.days), node.keep_days)
