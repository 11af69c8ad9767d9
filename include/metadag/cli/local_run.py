"""Runs the project's DAG in this process, on a throwaway Airflow database."""

import json
import logging
import os
import runpy
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metadag.cli import options
from metadag.execution.run import open_run
from metadag.sandbox import airflow_home
from metadag.warehouse.session import Settings, open_session

# Airflow loads only files that mention both "airflow" and "dag".
_DAG_FILE = '''"""The Airflow DAG of one `metadag run`."""
import json
import sys
from pathlib import Path

from cosmos import ExecutionConfig, ProfileConfig, ProjectConfig
from metadag import MetaDag

given = json.loads(Path(__file__).with_suffix(".json").read_text())
dag = MetaDag(
    dag_id="metadag_run",
    project_config=ProjectConfig(**given["project"]),
    profile_config=ProfileConfig(**given["profile"]),
    execution_config=ExecutionConfig(dbt_executable_path=Path(sys.prefix, "bin", "dbt")),
)
'''


def run(settings: Settings, conf: dict[str, Any], verbose: bool) -> list[dict[str, Any]]:
    """Returns each task's end. Airflow must not have been imported yet: it reads its settings on import."""
    request = options.request(conf)
    with tempfile.TemporaryDirectory(prefix="metadag-run-") as folder:
        home = Path(folder)
        with open_session(settings) as session:
            # Bad input and a dead database are reported once, before any task.
            project = open_run(session, request, session.project.nodes).project
            session.dbt.call("write_manifest", str(home / "manifest.json"))
            given = {
                "project": {
                    "dbt_project_path": settings.project_dir,
                    "models_relative_path": ".",
                    "manifest_path": home / "manifest.json",
                    "dbt_vars": settings.vars,
                },
                "profile": {
                    "profile_name": session.target["profile"],
                    "target_name": session.target["target"],
                    "profiles_yml_filepath": settings.profiles_dir / "profiles.yml",
                },
            }
        env = airflow_home.prepare(home)
        os.environ.clear()
        os.environ.update({name: value for name, value in settings.env.items() if "AIRFLOW" not in name} | env)
        (home / "dags" / "run.py").write_text(_DAG_FILE)
        (home / "dags" / "run.json").write_text(json.dumps(given, default=str))
        with _progress(None if verbose else home / "output.log"):
            for problem in project.problems:
                logging.getLogger("metadag.check").warning("warning: %s", problem)
            return task_ends(
                runpy.run_path(str(home / "dags" / "run.py"))["dag"].test(logical_date=None, run_conf=conf)
            )


def task_ends(dag_run: Any) -> list[dict[str, Any]]:
    instances = sorted(dag_run.get_task_instances(), key=lambda task: (task.task_id, task.map_index))
    return [
        {"task": task.task_id, "batch": task.rendered_map_index if task.map_index >= 0 else None, "state": task.state}
        for task in instances
    ]


def has_failed(tasks: list[dict[str, Any]]) -> bool:
    return any(task["state"] not in ("success", "skipped") for task in tasks)


@contextmanager
def _progress(quiet_log: Path | None) -> Iterator[None]:
    """Everything goes to standard error; with `quiet_log`, all but metadag's own lines go there instead."""
    sys.stdout.flush()
    saved = [os.dup(1), os.dup(2)]
    with os.fdopen(os.dup(2), "w") as terminal:
        sink = os.open(quiet_log, os.O_WRONLY | os.O_CREAT) if quiet_log else os.dup(2)
        for descriptor in (1, 2):
            os.dup2(sink, descriptor)
        os.close(sink)
        handler = logging.StreamHandler(terminal)
        handler.addFilter(lambda record: record.name != "metadag.dbt")
        log = logging.getLogger("metadag")
        log.setLevel(logging.INFO)
        if quiet_log:
            log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in enumerate(saved, start=1):
                os.dup2(original, descriptor)
                os.close(original)
