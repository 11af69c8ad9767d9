"""Every use of Cosmos's internals."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cosmos.airflow.graph import create_task_metadata, create_test_task_metadata
from cosmos.constants import ExecutionMode, TestIndirectSelection
from cosmos.converter import DbtToAirflowConverter, airflow_kwargs, specific_kwargs
from cosmos.dbt.graph import DbtNode

__all__ = ["DbtNode", "DbtToAirflowConverter", "airflow_kwargs", "specific_kwargs"]


def build_task(node: DbtNode, task_args: dict[str, Any], render: Any, in_group: bool, on_warning: Any) -> Any:
    """The id, owner and arguments that Cosmos would give the node's own task, or None if it would make none."""
    return create_task_metadata(
        node, ExecutionMode.LOCAL, task_args, "", render, use_task_group=in_group, on_warning_callback=on_warning
    )


def test_task(node: DbtNode, task_args: dict[str, Any], render: Any, on_warning: Any, overrides: Any = None) -> Any:
    """The same for the task that runs its tests."""
    return create_test_task_metadata(
        "test",
        ExecutionMode.LOCAL,
        TestIndirectSelection.EAGER,
        task_args,
        on_warning,
        node,
        render,
        enable_owner_inheritance=render.enable_owner_inheritance,
        test_operator_kwargs=overrides,
    )


def with_options(render: Any, **changes: Any) -> Any:
    """`replace` would lose the project path, which is no field of the constructor."""
    return replace(render, dbt_project_path=render.project_path, **changes)


def as_manifest(nodes: dict[str, DbtNode]) -> dict[str, Any]:
    """What `dbt ls` told Cosmos, in a manifest's shape. It is enough to lay out the DAG."""
    listed = {
        id: {
            "unique_id": id,
            "resource_type": node.resource_type.value,
            "name": node.resource_name.split(".")[0],
            "config": node.config,
            "depends_on": {"nodes": node.depends_on},
            "original_file_path": str(node.original_file_path),
            "freshness": {"error_after": {"count": 0}} if node.has_freshness else None,
        }
        for id, node in nodes.items()
    }
    return {"nodes": listed, "macros": {}, "metadata": {}}


def report_lineage(operator: Any, env: dict[str, str], folder: Path, command: list[str]) -> None:
    earlier = operator.openlineage_events_completes
    operator.calculate_openlineage_events_completes(env, folder, ["dbt", *command])
    if operator.openlineage_events_completes is not earlier:
        operator.openlineage_events_completes = [*earlier, *operator.openlineage_events_completes]


def after_invocation(operator: Any, folder: Path, context: Any) -> None:
    """Stores the compiled SQL for the UI, and calls the user's `callback`."""
    operator.extra_context["run_id"] = context["run_id"]
    operator._handle_post_execution(str(folder), context)


def installs_packages(operator: Any) -> bool:
    return bool(operator._should_install_deps())
