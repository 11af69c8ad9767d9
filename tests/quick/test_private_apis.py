"""Internals that are replaced or copied, so that their moving would go unnoticed. Those merely called fail loudly."""

import ast
import inspect
from pathlib import Path

import cosmos.converter
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG, BaseOperator
from cosmos.dbt.graph import DbtGraph
from cosmos.operators.local import AbstractDbtLocalBase
from dbt.adapters.postgres.impl import PostgresAdapter
from dbt.include.global_project import PACKAGE_PATH
from dbt.mp_context import get_mp_context
from dbt.task.runnable import GraphRunnableTask
from dbt_common.behavior_flags import BehaviorFlagRendered
from dbt_common.clients import jinja

import metadag
from metadag.airflow.cosmos_private import OPERATOR_ARGUMENTS


def test_cosmos_still_has_the_seams_that_are_replaced():
    converter = inspect.getsource(cosmos.converter.DbtToAirflowConverter.__init__)
    for call in ("= DbtGraph(", "self.tasks_map = build_airflow_graph(", "self._add_dbt_project_hash_to_dag_docs("):
        assert call in converter
    assert "self._load_manifest_from_file(" in inspect.getsource(DbtGraph.load_from_dbt_manifest)


def test_every_argument_of_cosmoss_local_operators_is_passed_on():
    assert set(inspect.getfullargspec(AbstractDbtLocalBase.__init__).args) - OPERATOR_ARGUMENTS == {"self", "task_id"}


def test_dbt_still_has_the_seams_that_are_replaced():
    assert "return _MP_CONTEXT" in inspect.getsource(get_mp_context)
    assert "self._default_source()" in inspect.getsource(BehaviorFlagRendered)
    assert "self._schema_is_cached(" in inspect.getsource(PostgresAdapter.list_relations)
    assert list(inspect.signature(PostgresAdapter.get_relation).parameters)[1:] == ["database", "schema", "identifier"]
    assert "template_cache.get_node_template(" in inspect.getsource(jinja.CallableMacroGenerator)
    assert "self.run_queue(pool)" in inspect.getsource(GraphRunnableTask.execute_nodes)
    macros = Path(PACKAGE_PATH, "macros", "adapters", "relation.sql").read_text()
    assert "make_temp_relation(base_relation, suffix='__dbt_tmp')" in macros


def test_airflow_still_loads_a_dag_as_a_running_task_expects():
    loading = inspect.getsource(DagBag.process_file)
    assert loading.index("dag.validate()") < loading.index("self.bag_dag(")
    assert "self._set_relatives(" in inspect.getsource(BaseOperator.set_upstream)
    assert "self.task_dict" in inspect.getsource(DAG.get_task)


def test_what_runs_in_dbts_own_venv_imports_nothing_of_ours():
    tree = ast.parse(Path(metadag.__file__).with_name("warehouse").joinpath("dbt_private.py").read_text())
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert "dbt.cli.main" in imported
    assert not [module for module in imported if module.startswith(("metadag", "airflow", "cosmos"))]
