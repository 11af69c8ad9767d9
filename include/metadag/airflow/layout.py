"""Makes the tasks of the nodes that Cosmos selected, and the edges between them."""

import hashlib
import inspect
import re
from dataclasses import dataclass, field
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import AssetAlias, BaseOperator, TaskGroup
from cosmos.constants import SourceRenderingBehavior, TestBehavior

from metadag.airflow import cosmos_private, operators
from metadag.airflow.cosmos_private import DbtNode
from metadag.airflow.operators import Duty, Scope
from metadag.errors import InputError
from metadag.project.graph import Project
from metadag.project.nodes import Assertion, Kind, Node, Role

_AIRFLOW_ARGUMENTS = frozenset(inspect.signature(BaseOperator.__init__).parameters)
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
    task_args: dict[str, Any]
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
    dag: Any
    group: Any
    project: Project
    offers: dict[str, Offer]
    listed: dict[str, DbtNode]
    """Every node that Cosmos knows, tests included."""
    render: Any
    on_warning: Any
    shadowed_params: frozenset[str]

    def __post_init__(self) -> None:
        self.tasks: dict[str, Tasks] = {}
        self.test_tasks: dict[str, Any] = {}
        self._passed_through: dict[str, list[Any]] = {}
        self._apart = [test for test in self.project.tests.values() if self._has_own_task(test)]
        exclude = " ".join(self.render.exclude)
        self._scope = Scope(frozenset(self.offers), frozenset(t.id for t in self._apart), exclude, self.shadowed_params)
        self._alias = AssetAlias(operators.ASSET_ALIAS)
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
                _follow(task, self._awaited(node))

    def _is_detached(self, test: Assertion) -> bool:
        return len(test.parents) > 1 and self.render.should_detach_multiple_parents_tests

    def _has_own_task(self, test: Assertion) -> bool:
        subjects = self.project.subjects(test)
        if not subjects:
            return bool(self.offers) and not (self.render.select or self.render.selector)
        alone = len(subjects) > 1 or test.id in self.project.named_tests or self._is_detached(test)
        return alone and test.id in self.listed and any(subject.id in self.offers for subject in subjects)

    def _batched(self, node: Node, offer: Offer) -> Tasks:
        group = self._group(node, offer)
        stock = cosmos_private.build_task(offer.node, offer.task_args, self.render, True, self.on_warning)
        arguments = self._arguments(node, stock)
        if arguments.get("full_refresh") not in (None, False):
            raise InputError(
                f"The operator argument full_refresh would make each batch of {node.name} erase the others. "
                "Remove it, and trigger a run with the conf full_refresh instead."
            )
        place = {"dag": self.dag, "task_group": group}
        duty = Duty(self._scope, node.id, batched=True)
        quiet = {key: value for key, value in arguments.items() if key not in ("outlets", "do_xcom_push")}
        plan = operators.MetaPlanOperator(task_id="plan", duty=duty, do_xcom_push=True, **place, **quiet)
        airflow = {key: value for key, value in quiet.items() if key in _AIRFLOW_ARGUMENTS}
        dbt = {key: value for key, value in quiet.items() if key not in airflow}
        airflow |= {
            "trigger_rule": "all_success",
            "map_index_template": "{{ task.batch.label }}",
            "max_active_tis_per_dag": 1 if node.batching.ordered else node.batching.max_active_batches,
        }
        run = operators.MetaBatchOperator.partial(
            task_id="run", duty=Duty(self._scope, node.id, batched=True, arguments=dbt), **place, **airflow
        ).expand(batch=plan.output)
        test = self._test_task(node, offer, "test", group)
        _follow(test, [plan, run])
        return Tasks(group, [plan], [plan, run], [test])

    def _whole(self, node: Node, offer: Offer) -> Tasks | None:
        grouped = node.id in self._tested and self.render.test_behavior == TestBehavior.AFTER_EACH
        stock = cosmos_private.build_task(offer.node, offer.task_args, self.render, grouped, self.on_warning)
        if stock is None:
            return None
        group = self._group(node, offer) if grouped else offer.group
        place = {"task_id": self._legal(stock.id, node.id, group), "dag": self.dag, "task_group": group}
        is_empty = stock.operator_class.endswith("EmptyOperator")
        if is_empty or node.role is Role.EPHEMERAL:
            task = EmptyOperator(**place, **(stock.arguments if is_empty else {}))
            needs_test_task = node.id in self._tested
        else:
            duty = Duty(self._scope, node.id, then_test=not grouped, announces=self.render.emit_datasets)
            arguments = {"max_active_tis_per_dag": 1, **self._arguments(node, stock, announces=not grouped)}
            task = _BUILDERS[node.resource](duty=duty, **place, **arguments)
            needs_test_task = grouped
        if not needs_test_task:
            return Tasks(task, [task], [task], [task])
        test = self._test_task(node, offer, "test" if grouped else f"{offer.node.name}_test", group)
        _follow(test, [task])
        return Tasks(group if grouped else task, [task], [task], [test])

    def _source(self, node: Node, offer: Offer) -> Tasks | None:
        """Its tests and freshness gate what reads it, even where Cosmos would leave sources out."""
        asked = self.render.source_rendering_behavior != SourceRenderingBehavior.NONE and not offer.custom
        if self.render.source_pruning and not any(child.id in self.offers for child in self.project.children(node)):
            return None
        kinds = {test.kind for test in self.project.tests_of(node)}
        grouped = asked and node.id in self._tested
        group = self._group(node, offer) if grouped else offer.group
        render = cosmos_private.with_options(self.render, source_rendering_behavior=SourceRenderingBehavior.ALL)
        stock = cosmos_private.build_task(offer.node, offer.task_args, render, grouped, self.on_warning)
        name = f"{offer.node.name}_freshness" if offer.custom else stock.id
        place = {"task_id": self._legal(name, node.id, group), "dag": self.dag, "task_group": group}
        tasks = []
        if Kind.SOURCE_FRESHNESS in kinds and not stock.operator_class.endswith("EmptyOperator"):
            duty = Duty(self._scope, node.id)
            tasks.append(operators.MetaFreshnessOperator(duty=duty, **place, **self._arguments(node, stock)))
        elif grouped or (asked and self.render.source_rendering_behavior == SourceRenderingBehavior.ALL):
            tasks.append(EmptyOperator(**place))
        if node.id in self._tested:
            tasks.append(self._test_task(node, offer, "test" if grouped else f"{offer.node.name}_source_test", group))
        front = [offer.custom] if offer.custom else []
        for task in tasks:
            _follow(task, front)
        handle = offer.custom or (group if grouped else next(iter(tasks), None))
        return Tasks(handle, [], front, tasks or front) if handle else None

    def _test_task(self, node: Node, offer: Offer, name: str, group: Any) -> Any:
        overrides: dict[str, Any] = {}
        for test in self.project.tests_of(node):
            if test.id in self.listed and test.id not in self._scope.tests_apart:
                overrides |= self.listed[test.id].operator_kwargs_to_override
        stock = cosmos_private.test_task(offer.node, offer.task_args, self.render, self.on_warning, overrides)
        duty = Duty(self._scope, node.id, batched=bool(node.incrementality), announces=self.render.emit_datasets)
        place = {"task_id": self._legal(name, node.id, group), "dag": self.dag, "task_group": group}
        return operators.MetaTestOperator(duty=duty, **place, **self._arguments(node, stock, announces=node.is_built))

    def _own_task(self, test: Assertion) -> Any:
        rendered = [subject.id for subject in self.project.subjects(test) if subject.id in self.offers]
        offer = self.offers[rendered[0]] if rendered else next(iter(self.offers.values()))
        stock = cosmos_private.test_task(self.listed[test.id], offer.task_args, self.render, self.on_warning)
        duty = Duty(self._scope, rendered[0] if rendered else None, test.id, announces=self.render.emit_datasets)
        task = operators.MetaTestOperator(
            task_id=self._legal(f"{test.name}_test", test.id, self.group),
            dag=self.dag,
            task_group=self.group,
            duty=duty,
            **self._arguments(None, stock, announces=bool(rendered)),
        )
        parents = [self.project.nodes[id] for id in test.parents]
        _follow(task, [task for parent in parents for task in self._finished(parent, tested=False)])
        return task

    def _arguments(self, node: Node | None, stock: Any, announces: bool = False) -> dict[str, Any]:
        arguments = {**stock.arguments, "extra_context": stock.extra_context}
        if stock.owner and isinstance(stock.extra_context["dbt_node_config"]["config"]["meta"]["owner"], str):
            arguments["owner"] = stock.owner
        if node and node.maturity:
            arguments.setdefault("doc_md", f"**Maturity:** `{node.maturity.replace('`', '')}`")
        if announces and self.render.emit_datasets:
            arguments["outlets"] = [*arguments.get("outlets", ()), self._alias]
        return arguments

    def _group(self, node: Node, offer: Offer) -> Any:
        name = self._legal(offer.node.name, node.id, offer.group)
        return TaskGroup(group_id=name, dag=self.dag, parent_group=offer.group)

    def _legal(self, name: str, identity: str, group: Any) -> str:
        """The name itself if Airflow takes it and it is free; else one that is, and is the same on every parse."""
        clean = re.sub(r"[^\w.-]", "_", name)[:_LONGEST_ID]
        if clean == name and (group or self.dag.task_group).child_id(name) not in self.dag.task_group.used_group_ids:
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


def _follow(task: Any, upstream: list[Any]) -> None:
    if not upstream:
        return
    task.set_upstream(list({id(other): other for other in upstream}.values()))
    # A mapped task with no batches is skipped, and its plan is always upstream too. So this rule goes on after zero
    # batches, stops at any failure, and still passes on a skip that comes from outside.
    mapped = any(getattr(other, "is_mapped", False) for other in upstream)
    task.trigger_rule = "none_failed_min_one_success" if mapped else "all_success"
