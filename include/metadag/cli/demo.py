"""`metadag demo`: the scooters example, end to end, in a temporary folder."""

import os
import shutil
import tempfile
from contextlib import ExitStack, chdir
from importlib.util import find_spec
from pathlib import Path

from dbt.cli.main import dbtRunner

import metadag
from metadag.cli import options, running, show, show_status
from metadag.errors import InputError, WarehouseError
from metadag.execution import reports
from metadag.execution.run import open_run
from metadag.sandbox.postgres import find_binaries, private_postgres
from metadag.sandbox.telemetry import TELEMETRY_OFF
from metadag.warehouse.session import open_session

_CONF = {"as_of": "2023-08-31"}


def bundled_projects() -> Path:
    """The folder of the macro package and the example: inside a wheel, or in a checkout."""
    package = Path(metadag.__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1] / "dbt"


def run_demo(use_duckdb: bool, verbose: bool) -> int:
    """Loads the example, runs its DAG in a private Airflow and shows the result. Returns the exit code."""
    say = show.console().print
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metadag-demo-")))
        built = shutil.ignore_patterns("target", "logs", "dbt_packages", "package-lock.yml")
        for name in ("metadag", "scooters"):
            shutil.copytree(bundled_projects() / name, folder / name, ignore=built)
        os.environ.update(TELEMETRY_OFF, XDG_CACHE_HOME=str(folder / "cache"))
        if not use_duckdb and find_spec("dbt.adapters.postgres") and (binaries := find_binaries()):
            say("Starting a private Postgres on loopback.")
            target = "postgres"
            os.environ.update(stack.enter_context(private_postgres(binaries)).environment("postgres"))
        elif find_spec("dbt.adapters.duckdb"):
            say(f"Using embedded DuckDB{'' if use_duckdb else ', as Postgres or dbt-postgres is not installed'}.")
            target = "duckdb"
            os.environ["METADAG_DUCKDB_PATH"] = str(folder / "demo.duckdb")
        else:
            raise InputError(
                "The demo needs a warehouse and its dbt adapter. Install metadag with the extra `duckdb`, as in "
                "`pip install '.[duckdb]'` in a clone, or with the extra `postgres` beside Postgres's server binaries."
            )

        say("Loading 91 days of scooter events.")
        project = folder / "scooters"
        for command in (["deps"], ["run-operation", "load_events", "--args", "{until: 2023-08-31}"]):
            where = ["--project-dir", str(project), "--profiles-dir", str(project), "--target", target]
            with chdir(project):
                outcome = dbtRunner().invoke([*command, *where, *([] if verbose else ["--quiet"])])
            if not outcome.success:
                raise WarehouseError(f"dbt {command[0]} failed. {outcome.exception or 'Its output is above.'}")

        say("Running the DAG as of 2023-08-31.")
        settings = options.settings(project, project, target, None)
        ended = running.run(settings, _CONF, verbose, in_airflow=True)
        show.tasks(ended.tasks, ended.left_out)
        if ended.has_failed:
            return 1
        with open_session(settings) as session:
            show_status.status(reports.status(open_run(session, options.request(_CONF), session.project.nodes)))
            rows = show.table("Relation", "Rows")
            for node in session.project.nodes.values():
                rows.add_row(node.name, f"{session.query(f'select count(*) from {node.table.sql}')[0][0]:,}")
            say(rows)
    return 0
