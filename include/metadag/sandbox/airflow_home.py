"""A throwaway Airflow home on SQLite."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from metadag.caching import cache_folder
from metadag.errors import WarehouseError
from metadag.sandbox.telemetry import TELEMETRY_OFF


def environment(home: Path) -> dict[str, str]:
    """This process's environment, without any setting that could reach a real Airflow."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))}
    # Cosmos's cache is otherwise one folder for all users of the machine, and only its first user can write there.
    private = {"AIRFLOW_HOME": str(home), "AIRFLOW__COSMOS__CACHE_DIR": str(home / "cosmos")}
    return kept | TELEMETRY_OFF | private | {"AIRFLOW__CORE__LOAD_EXAMPLES": "false"}


def migrate(env: Mapping[str, str]) -> None:
    """Creates Airflow's tables in the database that this environment names."""
    command = [sys.executable, "-m", "airflow", "db", "migrate"]
    done = subprocess.run(command, env=env, cwd=env["AIRFLOW_HOME"], capture_output=True, text=True)
    if done.returncode:
        raise WarehouseError(f"Airflow could not create its database: {done.stderr.strip()[-2000:]}")


def prepare(home: Path) -> dict[str, str]:
    """Gives the home an empty database and a dags folder, and returns the environment that uses it."""
    template = cache_folder("airflow", version("apache-airflow-core"))
    # Migrating takes seconds, so it is done once and copied.
    with FileLock(template / "lock"):
        if not (template / "migrated").exists():
            (template / "airflow.db").unlink(missing_ok=True)
            migrate(environment(template))
            (template / "migrated").touch()
    (home / "dags").mkdir(parents=True, exist_ok=True)
    for file in template.glob("airflow.db*"):
        shutil.copyfile(file, home / file.name)
    return environment(home)
