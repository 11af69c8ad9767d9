"""Postgres drops a view along with any relation that it reads. These put such views back."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from metadag.execution.run import Run
from metadag.planning import gate
from metadag.planning.facts import Facts
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def _is_view(node: Node) -> bool:
    return node.role is Role.VIEW or node.is_materialized_view


def vanished(run: Run, facts: Facts, nodes: Iterable[Node]) -> list[Node]:
    views = [node for node in nodes if _is_view(node) and facts.history(node).build]
    return [view for view, kind in zip(views, run.site.tables.kinds(views), strict=True) if kind is None]


def restore(run: Run, views: list[Node]) -> None:
    """No gate applies: a view shows what it would have shown."""
    for view in views:
        with run.writing(view):
            inputs = [node for node in run.project.inputs(view) if node.is_built]
            if run.is_unbuilt(view) and all(run.site.tables.kinds(inputs)):
                log.info("%s was dropped along with a relation that it reads. Creating it again.", view.name)
                _recreate(run, view)


def _recreate(run: Run, view: Node) -> None:
    """A materialized view copies today's rows. Unless those have passed, its readers wait for its own next build."""
    if not view.is_materialized_view:
        run.site.dbt.build(view)
        return
    facts = run.facts()
    held, detail = gate.holds(facts, view), {"code": view.code, "saw": facts.visible(view)}
    run.record(view, [("began", {})])
    run.site.dbt.build(view)
    run.record(view, [] if held else [("built", detail)])


@contextmanager
def sparing_other_views(run: Run, node: Node) -> Iterator[None]:
    """Restores the views on the node that this run would not build again."""
    others = [view for view in run.project.views_on(node) if view.id not in run.selected]
    # One that is gone already may have been dropped, earlier in this run, along with the node itself.
    records, kinds = run.facts().records(others), run.site.tables.kinds(others)
    wanted = [view for view, record, kind in zip(others, records, kinds, strict=True) if kind or record.build]
    yield
    restore(run, [view for view, kind in zip(wanted, run.site.tables.kinds(wanted), strict=True) if kind is None])


@contextmanager
def reading(run: Run, nodes: list[Node], lock: Callable[[], AbstractContextManager[None]]) -> Iterator[Facts]:
    """Holds the lock with the views among `nodes` in place, and gives the facts as of then."""
    for attempts_left in reversed(range(5)):
        with lock():
            facts = run.facts()
            if not (gone := vanished(run, facts, nodes)) or not attempts_left:
                yield facts
                return
        restore(run, gone)
