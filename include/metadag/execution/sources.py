"""The watch for late rows."""

import logging
from collections.abc import Iterable

from metadag.execution.links import link_readers
from metadag.execution.run import Run
from metadag.ledger.events import Loaded
from metadag.planning import corrections
from metadag.project.nodes import Node

log = logging.getLogger("metadag")


def watch(run: Run, nodes: Iterable[Node]) -> None:
    """Looks at each watched source among the nodes, once a run: a busy source would otherwise never let one settle."""
    for source in (node for node in nodes if node.watch):
        with run.locked([f"the watch on {source.key}"]):
            state = run.state(source)
            last = state.history(source).look
            if last and (last.run, last.clears) == (run.request.run, run.request.clears):
                continue
            look, days = run.backend.tables.scan_source(source, last, run.request.clock)
            loaded = Loaded(days=days, look=look.but(clears=run.request.clears))
            reset = () if last else corrections.reset(state, source, run.records_of_readers(source))
            run.record(source, [*reset, loaded])
        if days:
            link_readers(run, source)
            log.info("%s has new rows for %s.", source.name, run.project.calendar(source).describe(days))
