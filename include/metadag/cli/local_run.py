"""Runs the project's DAG in this process, on a throwaway Airflow database."""

import json
import logging
import os
import runpy
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from metadag.cli import options, show
from metadag.cli.progress import Watcher
from metadag.execution.run import open_run
from metadag.execution.selection import LeftOut, left_out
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
    default_args=globals().get("callbacks", {}),
    project_config=ProjectConfig(**given["project"]),
    profile_config=ProfileConfig(**given["profile"]),
    execution_config=ExecutionConfig(dbt_executable_path=Path(sys.prefix, "bin", "dbt")),
)
'''


def run(settings: Settings, conf: dict[str, Any], verbose: bool) -> tuple[list[dict[str, Any]], list[LeftOut]]:
    """Returns each task's end, and what was left out of the request.

    Airflow must not have been imported yet: it reads its settings on import.
    """
    request = options.request(conf)
    with tempfile.TemporaryDirectory(prefix="metadag-run-") as folder:
        home = Path(folder)
        with open_session(settings) as session:
            # Bad input and a dead database are reported once, before any task.
            opened = open_run(session, request, session.project.nodes)
            unmet = left_out(session, request, opened.selected)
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
        with _logs_aside(verbose) as terminal:
            watcher = Watcher(opened, show.console(terminal, interactive=not verbose))
            for problem in opened.project.problems_for(opened.selected):
                watcher.warn(str(problem))
            watcher.warn_of(unmet)
            with watcher.bar, _noting_interrupts(watcher):
                dag = runpy.run_path(str(home / "dags" / "run.py"), {"callbacks": watcher.callbacks()})["dag"]
                if not verbose:
                    logging.getLogger("metadag").addHandler(watcher)
                tasks = task_ends(dag.test(logical_date=None, run_conf=conf))
    return [{**task, "cause": watcher.causes.get((task["task"], task["batch"]))} for task in tasks], unmet


def task_ends(dag_run: Any) -> list[dict[str, Any]]:
    from metadag.airflow.airflow_private import task_states

    return [{"task": task, "batch": batch, "state": state} for task, batch, state in task_states(dag_run)]


def has_failed(tasks: list[dict[str, Any]]) -> bool:
    return any(task["state"] not in ("success", "skipped") for task in tasks)


@contextmanager
def _noting_interrupts(watcher: Watcher) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        watcher.interrupted = True
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if watcher.interrupted:
            # Whatever Airflow or dbt made of it on the way up.
            raise KeyboardInterrupt


@contextmanager
def _logs_aside(verbose: bool) -> Iterator[TextIO]:
    """Gives standard error. Whatever else is printed goes there too if verbose, and otherwise nowhere."""
    sys.stdout.flush()
    saved = [os.dup(1), os.dup(2)]
    with os.fdopen(os.dup(2), "w", errors="replace") as terminal:
        sink = os.dup(2) if verbose else os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(sink, descriptor)
        os.close(sink)
        try:
            yield terminal
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in enumerate(saved, start=1):
                os.dup2(original, descriptor)
                os.close(original)
