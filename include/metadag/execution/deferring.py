"""`defer_to`: building a selection in one target, on what another target has built."""

import logging

from metadag.errors import InputError
from metadag.planning import code, moves
from metadag.planning.request import Request
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node
from metadag.warehouse.ledger import Ledger
from metadag.warehouse.session import OtherTarget, Session
from metadag.warehouse.tables import Tables

log = logging.getLogger("metadag")


def defer(session: Session, request: Request, selected: frozenset[str]) -> frozenset[str]:
    """Returns the nodes to build, and has the session read all that they need besides from the other target."""
    own, other = session.own_project, check_target(session)
    selected &= changed_nodes(session, request) if request.conf.changed else selected
    below = own.below(selected)
    if between := [node for node in own.ancestors_of(own.in_order(selected)) if node.id in below - selected]:
        log.info("Also selecting what lies between the selected nodes: %s.", ", ".join(node.name for node in between))
    selected |= {node.id for node in between}
    theirs = {node.table.sql.lower(): node for node in other.project.nodes.values() if node.is_built}
    their_records = {node.key for node in theirs.values()}
    for node in own.in_order(selected):
        if clash := node.is_built and theirs.get(node.table.sql.lower()):
            raise InputError(
                f"{node.name} ({node.file}) would be built as {node.table.sql}, which in the target {other.name} is "
                f"{clash.name}. Have generate_schema_name, or its config, give each target a schema of its own."
            )
        if node.is_built and node.key in their_records:
            raise InputError(
                f"{node.name} ({node.file}) is recorded as {node.key} in the target {other.name} too, whose runs would "
                "wait for this one. Write the schema in meta.incrementality.recorded_as with {{ target.schema }}."
            )
    session.defer(selected, [node for node in as_published(session, other) if node.id not in selected | below])
    return selected


def as_published(session: Session, other: OtherTarget) -> list[Node]:
    """That target's nodes. One that the working tree renames or moves has the table that it still has there.

    It leaves the session disconnected.
    """
    nodes, tables = dict(other.project.nodes), Tables(session)
    moved = [node for node in nodes.values() if node.incrementality and node.incrementality.recorded_as]
    records = Ledger(session, other.ledger).read(node.key for node in moved) if moved else {}
    for node in moved:
        if place := moves.former_place(node, records[node.key]):
            nodes[node.id] = tables.still_at(node, place, other.ledger) or node
    session.disconnect()
    return list(nodes.values())


def check_target(session: Session) -> OtherTarget:
    """The target to defer to. Raises InputError unless it is another one, whose ledger this one's login can read.

    It leaves the session disconnected.
    """
    other, name = session.other_target, session.target["target"]
    assert other
    if other.name == name:
        raise InputError(f"defer_to is {name}, the target that this run builds in. Choose another with --target.")
    if other.ledger.sql.lower() == session.ledger_relation.sql.lower():
        raise InputError(
            f"The targets {name} and {other.name} share the ledger {other.ledger.sql}, so {other.name} would be "
            "written to. Give each a schema of its own, and leave the schema out of the var metadag_ledger."
        )
    if other.database != session.target["database"] and not session.dialect.reads_other_databases:
        raise InputError(
            f"The target {other.name} is in the database {other.database}, which no query in {name} can read. "
            f"Give {name} a schema of its own in that database."
        )
    session.connect()
    is_there = session.kinds([other.ledger])[0]
    # Workers are forked from this process, and must not share its connection.
    session.disconnect()
    if not is_there:
        raise InputError(f"The login of {name} finds no ledger {other.ledger.sql}. Run the target {other.name} first.")
    return other


def changed_nodes(session: Session, request: Request) -> frozenset[str]:
    """The nodes whose code is not that with which the other target, or else the session's own, last built them.

    It leaves the session disconnected.
    """
    other = session.other_target
    project = other.project if other else session.project
    records = Ledger(session, other.ledger if other else None).read(node.key for node in project.nodes.values())
    session.disconnect()
    state = ProjectState(project, {id: records[node.key] for id, node in project.nodes.items()}, request)
    return code.not_deployed(state, project.nodes.values()) | (session.own_project.nodes.keys() - project.nodes.keys())
