"""Keeping a batched model's record when it is renamed, or moved to another schema."""

import re
from collections.abc import Iterator

from metadag.ledger.events import Event, Renamed
from metadag.ledger.history import History
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Node


def former_place(node: Node, history: History) -> str | None:
    """Where the record says that the model's table is, as a key of the ledger, if the model now has another."""
    place = history.traits.relation or node.key
    return place if len(history.days) and node.own_key not in ("", place) else None


def holds_days_of(node: Node, seen: History, other: History) -> bool:
    """Whether a table, whose days would be adopted as `seen`, is by all signs the one that another record is of."""
    mine = {(start, day.rows) for start, _, day in seen.days}
    theirs = {(start, day.rows) for start, _, day in other.days if day.rows and start >= node.batching.range.start}
    return other.traits.relation == node.own_key or 2 * len(mine & theirs) > max(len(mine), len(theirs))


def unannounced(node: Node, key: str) -> str:
    """The refusal for such a table."""
    return (
        f"its table holds the days that are recorded for {key}, which is gone, so adopting it would pass them unseen. "
        f"If it was renamed or moved, set meta.incrementality.recorded_as: {key} in {node.file}. If it is another "
        f"table, set that key to {node.own_key}. Where targets differ in the schema, use "
        "{{ target.schema }}"
    )


def renamed_tests(project: Project, node: Node, history: History) -> Iterator[Event]:
    """The event that hands the verdicts and acceptances of a renamed model's tests on to their new ids."""
    gone = {id: id.split(".")[2] for id in history.verdicts if id not in project.tests}
    if not gone and not former_place(node, history):
        return
    tests = [test for test in project.tests_of(node) if project.subjects(test)[0] is node]
    new = [test for test in tests if test.id not in history.verdicts]
    is_moved = bool(former_place(node, history))
    # Of `orders_unit_price` and `orders_price`, the longer name is the first to find its own.
    pairs: dict[str, Assertion] = {}
    for test in sorted(new, key=lambda test: -len(test.name)):
        found = [id for id, name in gone.items() if id not in pairs and _had_other_model(node, test, name, is_moved)]
        pairs |= {min(found, key=len): test} if found else {}
    if pairs or is_moved:
        pairs |= {id: test for id, name in gone.items() for test in new if test.name == name}
        pairs |= {test.id: test for test in tests if not test.generic and test.id in history.verdicts}
    if pairs:
        yield Renamed(tests={id: (test.id, _definition(history, id, test)) for id, test in pairs.items()})


def _definition(history: History, old_id: str, test: Assertion) -> str:
    """A test that was edited too keeps its old definition on record, so its acceptances end when it runs."""
    old = history.verdicts[old_id].definition
    return test.definition if history.traits.test_rules.get(old) == test.rule else old


def _had_other_model(node: Node, test: Assertion, old_name: str, is_moved: bool) -> bool:
    """dbt names a test after its kind, its model, its column and its arguments."""
    kind, is_found, rest = test.name.partition(f"{test.generic}_{node.name.replace('.', '_')}_")
    if test.has_own_name or not is_found:
        return False
    model = re.fullmatch(rf"{re.escape(f'{kind}{test.generic}')}_(.+)_{re.escape(rest)}", old_name)
    # Else `not_null` on `unit_price` would be taken for that on `price`.
    return bool(model and model[1] != node.name and (is_moved or not model[1].startswith(f"{node.name}_")))
