"""`make airflow`: a real Airflow on loopback with both examples, in a temporary folder. It needs a checkout."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import httpx
import typer

from metadag.errors import InputError, MetadagError, WarehouseError
from metadag.sandbox.postgres import Postgres, find_binaries, private_postgres
from metadag.sandbox.scheduler import Airflow, local_airflow
from metadag.sandbox.telemetry import TELEMETRY_OFF

_CHECKOUT = Path(__file__).parents[3]
_LOADERS = {"scooters": "load_events", "shop": "load_shop"}
_PARSE_TIMEOUT = 300


@contextmanager
def examples_in_airflow(port: int | None) -> Iterator[Airflow]:
    """Runs a private Postgres with the examples' raw data, and an Airflow with their DAGs, until the block ends."""
    if not (binaries := find_binaries()):
        raise InputError("Postgres's server binaries are missing. Install Postgres, or run `make airflow`.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metadag-airflow-")))
        built = shutil.ignore_patterns("target", "logs", "dbt_packages", "package-lock.yml", "__pycache__")
        shutil.copytree(_CHECKOUT / "dbt", folder / "dbt", ignore=built)
        shutil.copytree(_CHECKOUT / "dags", folder / "home" / "dags", ignore=built)
        print("Starting a private Postgres.", flush=True)
        postgres = stack.enter_context(private_postgres(binaries))
        for name, loader in _LOADERS.items():
            print(f"Generating the raw data of {name}, up to yesterday.", flush=True)
            for command in (["deps"], ["parse"], ["run-operation", loader]):
                _dbt(folder / "dbt" / name, command, postgres.environment("postgres"))
        print("Starting Airflow.", flush=True)
        airflow = stack.enter_context(local_airflow(folder / "home", _settings(folder, postgres), port))
        with airflow.client() as api:
            api.post("/pools", json={"name": "warehouse", "slots": 4}).raise_for_status()
            _wait_for_dags(api)
        yield airflow


def _dbt(project: Path, command: list[str], variables: Mapping[str, str]) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("DBT_")}
    done = subprocess.run(
        [Path(sys.executable).with_name("dbt"), *command, "--profiles-dir", "."],
        cwd=project,
        env={**env, **TELEMETRY_OFF, **variables},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise WarehouseError(f"dbt {command[0]} failed in {project.name}:\n{(done.stdout + done.stderr)[-2000:]}")


def _settings(folder: Path, postgres: Postgres) -> dict[str, str]:
    """Airflow's own tables share the warehouse's database, in the schema public, which no example uses."""
    address = f"{postgres.user}:{postgres.password}@{postgres.host}:{postgres.port}/postgres"
    return {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{address}",
        "AIRFLOW_CONN_WAREHOUSE": f"postgres://{address}",
        "METADAG_DBT_DIR": str(folder / "dbt"),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }


def _wait_for_dags(api: httpx.Client) -> None:
    deadline = time.monotonic() + _PARSE_TIMEOUT
    while not all(api.get(f"/dags/{name}").is_success for name in _LOADERS):
        if errors := api.get("/importErrors").json()["import_errors"]:
            raise InputError(f"Airflow cannot import {errors[0]['filename']}:\n{errors[0]['stack_trace']}")
        if time.monotonic() > deadline:
            raise WarehouseError(f"Airflow did not list the examples within {_PARSE_TIMEOUT} seconds.")
        time.sleep(0.5)


def _stop(*_: object) -> None:
    # A second Ctrl-C would cut the clean-up short, and leave servers running.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    print("\nStopping.", flush=True)
    raise KeyboardInterrupt


def main(port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: a free one.")] = None) -> None:
    """Start Airflow on loopback with both examples. Ctrl-C stops it and deletes its data."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _stop)
    try:
        with examples_in_airflow(port) as airflow:
            print(
                f"\nAirflow is at {airflow.url}\n"
                f"Log in as admin with the password {airflow.passwords['admin']}\n"
                f"Unpause the DAG {' or '.join(_LOADERS)} to build its history, and watch it under Days.\n"
                "Ctrl-C stops everything and deletes the data.",
                flush=True,
            )
            signal.pause()
    except KeyboardInterrupt:
        print("Stopped.")
    except MetadagError as error:
        print(f"metadag: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


if __name__ == "__main__":
    typer.run(main)
