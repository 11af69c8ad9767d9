"""Which days were built with other code than the project has now."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from metadag.caching import digest
from metadag.ledger.days import Condition
from metadag.ledger.events import Described, Event
from metadag.periods import Spans
from metadag.planning.state import ProjectState
from metadag.project.graph import Project
from metadag.project.nodes import Node, Role

Parts = dict[str, str]
"""As `Node.code_parts`."""

_VERSIONS_KEPT = 20
_MOST_NAMES = 3


def version(parts: Parts) -> str:
    """One digest for all of the parts. Their names do not count, so a file may move."""
    return digest(sorted(parts))[:12]


@lru_cache(maxsize=64)
def current(project: Project, node: Node) -> Parts:
    """The project's code for the node, and for all between it and the nearest batched models."""
    above = project.ancestors(node, through=lambda other: other.role is not Role.BATCHED)
    return _joined([node, *(other for other in above if other.role is not Role.BATCHED)])


def _compiled(project: Project, node: Node) -> Parts:
    """The code that dbt puts into the node's own SQL."""
    above = project.ancestors(node, through=lambda other: other.role is Role.EPHEMERAL)
    return _joined([node, *(other for other in above if other.role in (Role.EPHEMERAL, Role.SOURCE))])


def _joined(nodes: list[Node]) -> Parts:
    return {part: name for node in nodes for part, name in node.code_parts.items()}


def of_build(state: ProjectState, node: Node) -> Parts:
    """The code that would shape the node if it were built now: its own, and that with which its inputs were built."""
    parts = _compiled(state.project, node)
    for other in state.project.inputs(node) if node.role is not Role.VIEW else ():
        if other.role in (Role.VIEW, Role.STORED):
            parts |= _as_last_built(state, other)
    return parts


def _as_last_built(state: ProjectState, node: Node) -> Parts:
    history = state.history(node)
    if history.traits.code_parts is not None:
        return history.traits.code_parts
    # An earlier release or plain dbt has built it.
    is_known = not history.build or history.build.code == node.code
    return of_build(state, node) if is_known else {f"old {node.key}": node.name}


def without_columns(state: ProjectState, node: Node, columns: Iterable[str]) -> Parts:
    """`of_build`, for days whose table has not taken some columns of their SQL. They stay flagged."""
    return of_build(state, node) | {f"without {name}": f"the column {name}, which the table lacks" for name in columns}


def record(state: ProjectState, node: Node, lacking: Iterable[str] = ()) -> Iterator[Event]:
    """Notes the code with which a batched model's days are built, where that is new."""
    traits, parts = state.history(node).traits, without_columns(state, node, lacking)
    if (its := version(parts)) not in traits.code_versions:
        yield Described(code_versions=dict([*traits.code_versions.items(), (its, parts)][-_VERSIONS_KEPT:]))
    if node.code not in traits.same_code and state.days(node, lambda day: not day.full_code and not day.adopted):
        # The days of an earlier release are taken to have today's code, if the model's own is as it was.
        yield Described(same_code=traits.same_code | {node.code: its})


def changed(state: ProjectState, node: Node) -> dict[str, Spans]:
    """The days of a batched model whose code has changed, by what has."""
    traits, now = state.history(node).traits, current(state.project, node)
    versions, its = set[str](), version(now)

    def version_of(day: Condition) -> str:
        earlier = traits.same_code.get(day.code, its if day.code == node.code else "")
        return its if day.adopted else day.full_code or earlier

    found: dict[str, Spans] = {}
    state.days(node, lambda day: versions.add(version_of(day)))
    for old in sorted(versions - {its}):
        cause = _describe(traits.code_versions.get(old), now)
        found[cause] = state.days(node, lambda day: version_of(day) == old) | found.get(cause, Spans())  # noqa: B023
    return found


def _describe(old: Parts | None, now: Parts) -> str:
    if old is None:
        return "its code has changed since it was built"
    names = sorted({name for part, name in (old | now).items() if (part in old) != (part in now)})
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"changed since it was built: {', '.join(names[:_MOST_NAMES])}{more}"


def not_deployed(state: ProjectState, nodes: Iterable[Node]) -> frozenset[str]:
    """Those of the nodes, given parents first, whose last build had other code, or that have had no build."""
    project, found = state.project, set[str]()
    for node in nodes:
        above = (parent for parent in project.parents(node) if parent.role is not Role.BATCHED)
        if (node.is_built and _has_other_code(state, node)) or any(parent.id in found for parent in above):
            found.add(node.id)
    return frozenset(found)


def _has_other_code(state: ProjectState, node: Node) -> bool:
    history = state.history(node)
    if node.role is not Role.BATCHED:
        now = _compiled(state.project, node) if node.role is Role.VIEW else current(state.project, node)
        if (parts := history.traits.code_parts) is not None:
            return parts.keys() != now.keys()
        return not history.build or history.build.code != node.code
    # Older days may keep older code for good.
    newest = history.days.built_after(max(history.days.seqs, default=1) - 1)
    return not newest or any(days & newest for days in changed(state, node).values())
