"""Having a model's readers follow its writes from the first one on."""

from metadag.execution.run import Run
from metadag.planning import corrections
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role


def link_readers(run: Run, origin: Node) -> None:
    """A reader links itself when it plans. But a failure may keep it from planning in the run that first writes."""
    readers = [node for node in run.project.readers(origin) if node.role is Role.BATCHED and node.id in run.selected]
    # Read from the ledger itself: the state of a table that is not yet adopted comes from its rows.
    records = run.backend.ledger.read(node.key for node in readers)
    unlinked = [node for node in readers if origin.key not in records[node.key].baseline]
    state = ProjectState(run.project, run.histories([origin, *unlinked]), run.request)
    for node in unlinked:
        if not state.history(node).refusal:
            run.record(node, corrections.links(state, node, [origin]))
