"""`meta.rebuild: on_change`: knowing that a node or test would do just what it did last time."""

from collections.abc import Iterable

from metadag.caching import digest
from metadag.planning import code, readiness
from metadag.planning.request import Request
from metadag.planning.state import ProjectState
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Node, Role


def may_skip(request: Request) -> bool:
    """Whether the run may leave out what is unchanged. Whoever gives dates, clears or verifies wants it done."""
    return request.routine and not request.clears and not request.conf.verify


def can_be_known(project: Project, node: Node) -> bool:
    """Whether an unbatched node asks for it, and neither its code nor its sources can change its rows unseen."""
    return node.rebuilds_on_change and node.is_repeatable and all(map(_is_followed, project.inputs(node)))


def _is_followed(node: Node) -> bool:
    return node.is_watched if node.role is Role.SOURCE else node.is_repeatable or not node.is_live


def inputs(state: ProjectState, node: Node) -> str:
    """A digest of the node's code and of all that it reads, or nothing. Its tables must have been fingerprinted."""
    if not can_be_known(state.project, node):
        return ""
    read = state.project.inputs(node)
    histories = [state.history(other) for other in read if other.role is Role.STORED]
    tables = [its.whole if its.whole and its.whole.build == its.last_write else None for its in histories]
    if not all(tables) or any(other.is_origin and state.history(other).outside for other in read):
        return ""
    # A view's own parts leave out the views that it reads.
    parts = [sorted(code.of_build(state, other)) for other in (node, *(its for its in read if its.role is Role.VIEW))]
    ready = {key: days.items for key, days in readiness.ready_in(state, node).items()}
    return digest(parts, node.settings, _writes(state, read), [whole and whole.version for whole in tables], ready)


def _writes(state: ProjectState, nodes: Iterable[Node]) -> list[object]:
    histories = (state.history(node) for node in nodes if node.is_origin)
    return [(its.last_write, its.expired.items, its.look and its.look.undated) for its in histories]


def inputs_of_test(state: ProjectState, test: Assertion) -> str:
    """The same for a test, if all of its subjects ask for it. A source does so if all that read it do."""
    project = state.project

    def asks(node: Node) -> bool:
        children = project.children(node) if node.role is Role.SOURCE else []
        return node.rebuilds_on_change or (bool(children) and all(child.rebuilds_on_change for child in children))

    if test.is_freshness or not test.repeatable_code or not test.parents or not all(map(asks, project.subjects(test))):
        return ""
    read = project.read_through(test.parents)
    if not all(_is_followed(node) and not state.history(node).outside for node in read):
        return ""
    builds = [(state.history(node).last_write, state.history(node).building, sorted(node.code_parts)) for node in read]
    return digest(test.repeatable_code, test.definition, builds, _writes(state, read))
