"""MetaDag and MetaTaskGroup."""

import logging
from typing import Any

from airflow.sdk import DAG, TaskGroup
from cosmos.config import ExecutionConfig, RenderConfig
from cosmos.constants import DbtResourceType, ExecutionMode, LoadMode, TestBehavior

from metadag.airflow import cosmos_private
from metadag.airflow.conf import trigger_form
from metadag.airflow.cosmos_private import DbtToAirflowConverter, airflow_kwargs, specific_kwargs
from metadag.airflow.layout import Layout, Offer
from metadag.errors import InputError
from metadag.project.manifest import load_manifest, read_project
from metadag.project.problems import raise_errors

log = logging.getLogger("metadag")

_BUILT = (DbtResourceType.MODEL, DbtResourceType.SEED, DbtResourceType.SNAPSHOT)


class MetaDag(DAG, DbtToAirflowConverter):
    """A dbt project as a DAG. Takes what `cosmos.DbtDag` takes; `max_active_runs` defaults to 1."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        DAG.__init__(self, *args, **airflow_kwargs(**{"max_active_runs": 1, **kwargs}))
        _render(self, self, None, specific_kwargs(**kwargs))


class MetaTaskGroup(TaskGroup, DbtToAirflowConverter):
    """A dbt project as a task group. Takes what `cosmos.DbtTaskGroup` takes."""

    def __init__(self, group_id: str = "dbt_task_group", *args: Any, **kwargs: Any) -> None:
        TaskGroup.__init__(self, *args, **airflow_kwargs(**kwargs, group_id=group_id))
        _render(self, self.dag, self, specific_kwargs(**kwargs))


def _render(converter: Any, dag: Any, group: Any, options: dict[str, Any]) -> None:
    """Cosmos loads, selects and places the nodes. Their tasks are made afterwards, once the whole graph is known."""
    render = options.get("render_config") or RenderConfig()
    _refuse_unsafe(render, options.get("execution_config") or ExecutionConfig())
    path = options["project_config"].manifest_path
    from_manifest = path and render.load_method in (LoadMode.AUTOMATIC, LoadMode.DBT_MANIFEST)
    manifest = load_manifest(path) if from_manifest else None
    custom = render.node_converters or {}
    offers: dict[str, Offer] = {}

    def collect(**given: Any) -> None:
        node = given["node"]
        made = custom[node.resource_type](**given) if node.resource_type in custom else None
        offers[node.unique_id] = Offer(node, given["task_group"], given["task_args"], made)

    collecting = cosmos_private.with_options(
        render,
        node_converters={**custom, **dict.fromkeys((*_BUILT, DbtResourceType.SOURCE), collect)},
        node_conversion_by_task_group=True,
        should_detach_multiple_parents_tests=False,
    )
    DbtToAirflowConverter.__init__(
        converter, **{**options, "dag": dag, "task_group": group, "render_config": collecting}
    )
    listed = converter.dbt_graph.nodes
    if converter.dbt_graph.load_method == LoadMode.CUSTOM:
        raise InputError("Cosmos's own parser does not read meta. Give ProjectConfig a manifest_path.")
    project = read_project(manifest or cosmos_private.as_manifest(listed))
    # `dbt ls` lists only the selection, so it cannot show a name to be unknown.
    problems = [problem for problem in project.problems_for(offers) if manifest or problem.code != "unknown-wait"]
    raise_errors(problems)
    for problem in problems:
        log.warning("%s", problem)

    form = trigger_form()
    declared = form.keys() & dag.params.keys()
    # Another task group of ours may have put the form there already.
    shadowed = frozenset(name for name in declared if dag.params.get_param(name).description != form[name].description)
    layout = Layout(dag, group, project, offers, listed, render, options.get("on_warning_callback"), shadowed)
    layout.build()
    # Added after the tasks, which would each copy and serialize them.
    dag.params.update({name: param for name, param in form.items() if name not in shadowed})

    for id, task in converter.tasks_map.items():
        task.set_upstream([t for p in listed[id].depends_on if p in layout.tasks for t in layout.tasks[p].tested])
    converter.tasks_map |= {id: tasks.handle for id, tasks in layout.tasks.items()} | layout.test_tasks


def _refuse_unsafe(render: Any, execution: Any) -> None:
    mode = execution.execution_mode
    if mode != ExecutionMode.LOCAL:
        reason = (
            "builds every model in one dbt run, without a date window"
            if "watcher" in mode.value
            else "runs dbt out of reach of the ledger and its locks"
        )
        raise InputError(
            f"ExecutionMode.{mode.name} {reason}. Use ExecutionMode.LOCAL; for dbt in a venv of its own, "
            "give ExecutionConfig a dbt_executable_path."
        )
    if render.test_behavior not in (TestBehavior.AFTER_EACH, TestBehavior.BUILD):
        raise InputError(
            f"TestBehavior.{render.test_behavior.name} would let untested days flow downstream. Use AFTER_EACH; "
            "for a model that must not wait, set meta.wait_for_tests to none."
        )
    if taken := [kind.name for kind in (*_BUILT, DbtResourceType.TEST) if kind in (render.node_converters or {})]:
        raise InputError(
            f"A node converter for {taken[0]} would run dbt without the ledger. Remove it; "
            "meta.cosmos.operator_kwargs sets a single node's operator arguments."
        )
