"""Postgres drops a view along with any relation that it reads. These put such views back."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from metadag.execution.run import Run
from metadag.planning.facts import Facts
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def vanished(run: Run, facts: Facts, nodes: Iterable[Node]) -> list[Node]:
    views = [node for node in nodes if node.role is Role.VIEW and facts.history(node).build]
    return [view for view, kind in zip(views, run.site.tables.kinds(views), strict=True) if kind is None]


def restore(run: Run, views: list[Node]) -> None:
    """No gate applies and nothing is recorded: the view shows what it would have shown."""
    for view in views:
        with run.writing(view):
            inputs = [node for node in run.project.inputs(view) if node.is_built]
            if run.is_unbuilt(view) and all(run.site.tables.kinds(inputs)):
                log.info("%s was dropped along with a relation that it reads. Creating it again.", view.name)
                run.site.dbt.build(view)


@contextmanager
def sparing_other_views(run: Run, node: Node) -> Iterator[None]:
    """Restores the views on the node that this run would not build again."""
    others = [view for view in run.project.views_on(node) if view.id not in run.selected]
    present = [view for view, kind in zip(others, run.site.tables.kinds(others), strict=True) if kind]
    yield
    restore(run, present)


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
