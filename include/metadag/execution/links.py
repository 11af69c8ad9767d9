"""Having a model's readers follow its writes from the first one on."""

from metadag.execution.run import Run
from metadag.planning import corrections
from metadag.project.nodes import Node, Role


def link_readers(run: Run, origin: Node) -> None:
    """A reader links itself when it plans. But a failure may keep it from planning in the run that first writes."""
    project, state = run.project, run.state()
    for node in project.in_order(run.selected):
        if node.role is Role.BATCHED and origin in project.origins(node):
            # Read from the ledger itself: the state of a table that is not yet adopted comes from its rows.
            linked = run.backend.ledger.read([node.key])[node.key].baseline
            if origin.key not in linked and not state.history(node).refusal:
                run.record(node, corrections.links(state, node, [origin]))
