"""Internals that are replaced or copied, so that their moving would go unnoticed. Those merely called fail loudly."""

import ast
import inspect
from pathlib import Path

import cosmos.converter
from cosmos.dbt.graph import DbtGraph
from cosmos.operators.local import AbstractDbtLocalBase
from dbt.adapters.postgres.impl import PostgresAdapter
from dbt.include.global_project import PACKAGE_PATH
from dbt.mp_context import get_mp_context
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
    macros = Path(PACKAGE_PATH, "macros", "adapters", "relation.sql").read_text()
    assert "make_temp_relation(base_relation, suffix='__dbt_tmp')" in macros


def test_what_runs_in_dbts_own_venv_imports_nothing_of_ours():
    tree = ast.parse(Path(metadag.__file__).with_name("warehouse").joinpath("dbt_private.py").read_text())
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert "dbt.cli.main" in imported
    assert not [module for module in imported if module.startswith(("metadag", "airflow", "cosmos"))]
