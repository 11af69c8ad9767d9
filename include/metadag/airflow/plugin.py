"""Loads dbt once, in the process that tasks are forked from, instead of once in each task."""

import sys
from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import conf


def preload() -> None:
    """Runs nothing of any project, and opens no connection and no thread."""
    import_module("metadag.airflow.factory")
    import_module("metadag.airflow.cosmos_private").warm_up()
    import_module("metadag.warehouse.dbt_private").warm_up()


class PreloadPlugin(AirflowPlugin):
    name = "metadag_preload"

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        # Every Airflow process loads plugins, and only these two fork tasks.
        runs_tasks = sys.argv[1:2] == ["scheduler"] and "LocalExecutor" in conf.get("core", "executor")
        if (runs_tasks or sys.argv[1:3] == ["celery", "worker"]) and conf.getboolean(
            "metadag", "preload", fallback=True
        ):
            preload()
