"""Decides the tasks of the nodes that Cosmos selected, and the edges between them."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import TaskGroup
from cosmos.constants import SourceRenderingBehavior, TestBehavior

from metadag.airflow import airflow_private, cosmos_private, operators
from metadag.airflow.cosmos_private import DbtNode
from metadag.airflow.duties import Duty, Scope
from metadag.airflow.recipes import Maker, Recipe
from metadag.airflow.trigger_rules import AskedRule
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Kind, Node, Role

_BUILDERS = {
    "model": operators.MetaRunOperator,
    "seed": operators.MetaSeedOperator,
    "snapshot": operators.MetaSnapshotOperator,
}
_LONGEST_ID = 150


@dataclass(frozen=True)
class Offer:
    """What Cosmos hands over for one node."""

    node: DbtNode
    group: Any
    custom: Any = None
    """What the user's own converter made of it."""


@dataclass
class Tasks:
    """One node's tasks, by what others wait for."""

    handle: Any = None
    """Its group or only task, as in Cosmos's `tasks_map`."""
    first: list[Any] = field(default_factory=list)
    built: list[Any] = field(default_factory=list)
    tested: list[Any] = field(default_factory=list)


@dataclass
class Layout:
    maker: Maker
    group: Any
    project: Project
    offers: dict[str, Offer]
    listed: dict[str, DbtNode]
    """Every node that Cosmos knows, tests included."""
    shadowed_params: frozenset[str]
    elsewhere: Mapping[str, str | None]
    """The nodes that a sister DAG builds, with its cron string."""
    early: Mapping[str, Any]
    """Tasks that were made before the rest, by id."""

    def __post_init__(self) -> None:
        self.dag, self.render = self.maker.dag, self.maker.render
        self.tasks: dict[str, Tasks] = {}
        self.test_tasks: dict[str, Any] = {}
        self.recipes: dict[str, Recipe] = {}
        self._passed_through: dict[str, list[Any]] = {}
        self._sensors: dict[str, Any] = {}
        self._asked_rules: dict[str, AskedRule] = {}
        self._apart = [test for test in self.project.tests.values() if self._has_own_task(test)]
        exclude = " ".join(self.render.exclude)
        self._scope = Scope(frozenset(self.offers), frozenset(t.id for t in self._apart), exclude, self.shadowed_params)
        self._tested = {
            id for test in self.project.tests.values() if not self._is_detached(test) for id in test.parents
        }

    def build(self) -> None:
        for node in self.project.in_order(self.offers):
            offer = self.offers[node.id]
            make = self._source if node.role is Role.SOURCE else self._batched if node.incrementality else self._whole
            if tasks := make(node, offer):
                self.tasks[node.id] = tasks
        for test in self._apart:
            self.test_tasks[test.id] = self._own_task(test)
        for node in self.project.in_order(self.tasks):
            for task in self.tasks[node.id].first:
                self._follow(task, [*self._awaited(node), *self._waits_on_sisters(node)])

    def _is_detached(self, test: Assertion) -> bool:
        return len(test.parents) > 1 and self.render.should_detach_multiple_parents_tests

    def _has_own_task(self, test: Assertion) -> bool:
        subjects = self.project.subjects(test)
        if not subjects:
            return bool(self.offers) and not (self.render.select or self.render.selector)
        alone = len(subjects) > 1 or test.id in self.project.named_tests or self._is_detached(test)
        return alone and test.id in self.listed and any(subject.id in self.offers for subject in subjects)

    def _make(self, recipe: Recipe, name: str, group: Any, tests: Iterable[DbtNode] = ()) -> Any:
        # A sensor only waits for its node, whose own rule belongs to the DAG that builds it.
        own = None if recipe.operator is operators.MetaWaitSensor else recipe.node
        asked = self.maker.asked_rule(group, own, tests)
        name = self._legal(name, recipe.duty.test or recipe.node.unique_id, group)
        if task := self.early.get(airflow_private.full_id(group, name)):
            airflow_private.restore(task, group)
        else:
            task = self.maker.make(recipe, name, group)
        self.recipes[task.task_id], self._asked_rules[task.task_id] = recipe, asked
        return task

    def _batched(self, node: Node, offer: Offer) -> Tasks:
        group, meta = self._group(node, offer), node.batching
        duty = Duty(self._scope, node.id, batched=True)
        pair = (airflow_private.full_id(group, "plan"), airflow_private.full_id(group, "run"))
        recipe = Recipe(operators.MetaPlanOperator, offer.node, duty, grouped=True, maturity=node.maturity, pair=pair)
        plan = self._make(recipe, "plan", group)
        most = 1 if meta.ordered else meta.max_active_batches
        run = self._make(replace(recipe, operator=operators.MetaBatchOperator, most_active=most), "run", group)
        test = self._test_task(node, offer, "test", group)
        self._follow(test, [plan, run], within_node=True)
        return Tasks(group, [plan], [plan, run], [test])

    def _whole(self, node: Node, offer: Offer) -> Tasks | None:
        grouped = node.id in self._tested and self.render.test_behavior == TestBehavior.AFTER_EACH
        stock = self.maker.stock(offer.node, grouped)
        if stock is None:
            return None
        group = self._group(node, offer) if grouped else offer.group
        if stock.is_empty or node.role is Role.EPHEMERAL:
            task = self._empty(stock.id, node, group, **(stock.arguments if stock.is_empty else {}))
            needs_test_task = node.id in self._tested
        else:
            duty = Duty(
                self._scope, node.id, then_test=not grouped, announces=self.render.emit_datasets and not grouped
            )
            recipe = Recipe(_BUILDERS[node.resource], offer.node, duty, grouped, {}, node.maturity, most_active=1)
            task = self._make(recipe, stock.id, group)
            needs_test_task = grouped
        if not needs_test_task:
            return Tasks(task, [task], [task], [task])
        test = self._test_task(node, offer, "test" if grouped else f"{offer.node.name}_test", group)
        self._follow(test, [task], within_node=True)
        return Tasks(group if grouped else task, [task], [task], [test])

    def _source(self, node: Node, offer: Offer) -> Tasks | None:
        """Its tests and freshness gate what reads it, even where Cosmos would leave sources out."""
        asked = self.render.source_rendering_behavior != SourceRenderingBehavior.NONE and not offer.custom
        if self.render.source_pruning and not any(child.id in self.offers for child in self.project.children(node)):
            return None
        kinds = {test.kind for test in self.project.tests_of(node)}
        grouped = asked and node.id in self._tested
        group = self._group(node, offer) if grouped else offer.group
        stock = self.maker.stock(offer.node, grouped)
        name = f"{offer.node.name}_freshness" if offer.custom else stock.id
        tasks = []
        if Kind.SOURCE_FRESHNESS in kinds and not stock.is_empty:
            recipe = Recipe(operators.MetaFreshnessOperator, offer.node, Duty(self._scope, node.id), grouped)
            tasks.append(self._make(recipe, name, group))
        elif grouped or (asked and self.render.source_rendering_behavior == SourceRenderingBehavior.ALL):
            tasks.append(self._empty(name, node, group))
        if node.id in self._tested:
            tasks.append(self._test_task(node, offer, "test" if grouped else f"{offer.node.name}_source_test", group))
        front = [offer.custom] if offer.custom else []
        for task in tasks:
            self._follow(task, front)
        handle = offer.custom or (group if grouped else next(iter(tasks), None))
        return Tasks(handle, [], front, tasks or front) if handle else None

    def _test_task(self, node: Node, offer: Offer, name: str, group: Any) -> Any:
        ids = [test.id for test in self.project.tests_of(node) if test.id not in self._scope.tests_apart]
        tests = [self.listed[id] for id in ids if id in self.listed]
        overrides = {key: value for test in tests for key, value in cosmos_private.operator_kwargs(test).items()}
        announces = self.render.emit_datasets and node.is_built
        duty = Duty(self._scope, node.id, batched=bool(node.incrementality), announces=announces)
        recipe = Recipe(operators.MetaTestOperator, offer.node, duty, overrides=overrides, maturity=node.maturity)
        return self._make(recipe, name, group, tests)

    def _own_task(self, test: Assertion) -> Any:
        home = next((subject.id for subject in self.project.subjects(test) if subject.id in self.offers), None)
        duty = Duty(self._scope, home, test.id, announces=self.render.emit_datasets and bool(home))
        task = self._make(
            Recipe(operators.MetaTestOperator, self.listed[test.id], duty), f"{test.name}_test", self.group
        )
        parents = [self.project.nodes[id] for id in test.parents]
        self._follow(task, [task for parent in parents for task in self._finished(parent, tested=False)])
        return task

    def _waits_on_sisters(self, node: Node) -> list[Any]:
        """One sensor for each node of another DAG that this one reads."""
        if not self.elsewhere or not node.is_built:
            return []
        near = self.project.ancestors(node, through=lambda other: other.role is Role.EPHEMERAL)
        awaited = [other for other in near if other.id in self.elsewhere]
        for other in (other for other in awaited if other.id not in self._sensors):
            duty = Duty(self._scope, other.id, batched=bool(other.incrementality), schedule=self.elsewhere[other.id])
            recipe = Recipe(operators.MetaWaitSensor, self.listed[other.id], duty)
            self._sensors[other.id] = self._make(recipe, f"{recipe.node.name}_wait", self.group)
            self._follow(self._sensors[other.id], self._finished(other, tested=True))
        return [self._sensors[other.id] for other in awaited]

    def _empty(self, name: str, node: Node, group: Any, **arguments: Any) -> Any:
        asked = self.maker.asked_rule(group, self.offers[node.id].node)
        task = EmptyOperator(task_id=self._legal(name, node.id, group), dag=self.dag, task_group=group, **arguments)
        self._asked_rules[task.task_id] = asked
        return task

    def _group(self, node: Node, offer: Offer) -> Any:
        name = self._legal(offer.node.name, node.id, offer.group)
        return TaskGroup(group_id=name, dag=self.dag, parent_group=offer.group)

    def _legal(self, name: str, identity: str, group: Any) -> str:
        """The name itself if Airflow takes it and it is free; else one that is, and is the same on every parse."""
        clean = re.sub(r"[^\w.-]", "_", name)[:_LONGEST_ID]
        if clean == name and airflow_private.full_id(group, name) not in airflow_private.taken_ids(self.dag):
            return name
        return f"{clean}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"

    def _awaited(self, node: Node) -> list[Any]:
        trusted = self.project.trusted_parents(node)
        tasks = [task for parent in self.project.parents(node) for task in self._finished(parent, parent in trusted)]
        for test in self.project.tests_above(node):
            home = self.project.subjects(test)[0].id
            if test.id in self.test_tasks:
                tasks.append(self.test_tasks[test.id])
            elif home in self.tasks:
                tasks += self.tasks[home].tested
        return tasks

    def _finished(self, node: Node, tested: bool) -> list[Any]:
        """A node without tasks stands for what it would have waited on, so order and gates hold through it."""
        if node.id not in self.tasks:
            if node.id not in self._passed_through:
                self._passed_through[node.id] = list(dict.fromkeys(self._awaited(node)))
            return self._passed_through[node.id]
        return self.tasks[node.id].tested if tested else self.tasks[node.id].built

    def _follow(self, task: Any, upstream: list[Any], within_node: bool = False) -> None:
        """Puts the task after others, and gives it its trigger rule. `within_node` if they are of the same node."""
        asked = self._asked_rules[task.task_id]
        for other in upstream:
            task.set_upstream(other) if isinstance(other, TaskGroup) else airflow_private.connect(other, task)
        after_batches = any(airflow_private.is_mapped(other) for other in upstream)
        task.trigger_rule = asked.after_dbt_tasks(task.task_id, after_batches, within_node) if upstream else asked.name
