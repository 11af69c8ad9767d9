"""Tasks and runs under a real scheduler with LocalExecutor."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from benchmarks.measures import Cost, Row
from benchmarks.projects import Project, Warehouse
from metadag.sandbox.postgres import Postgres
from metadag.sandbox.scheduler import local_airflow

# A task is a fork, so its counters start at zero and cover the import of the DAG file too.
_RECORD = """
def record(context):
    import json, os, resource, time, psutil
    # Counted from the boot, since psutil's creation time is off by the boot time's rounding, up to a second.
    cost = [sum(os.times()[:4]), time.monotonic() - psutil.Process().create_time() + psutil.boot_time()]
    cost.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    with open(os.environ["AIRFLOW_HOME"] + "/costs", "a") as costs:
        print(json.dumps([context["dag"].dag_id, context["run_id"], context["ti"].task_id, cost]), file=costs)

recorded = dict(default_args={"on_success_callback": record})
"""
_WINDOW = "operator_args={'vars': {'start_date': '{{ dag_run.conf.day }}', 'days_max': 1}}"
# The scheduler is shown one model, so that only it runs. The task itself imports the whole project.
_ONE_MODEL = {
    "ours": """
from airflow.sdk import get_parsing_context
from metadag import MetaDag
if not get_parsing_context().task_id:
    config["render_config"].select = ["m2"]
dag = MetaDag(dag_id=dag_id, **config, **recorded)
""",
    "stock": f"""
from airflow.sdk import TaskGroup, get_parsing_context
if get_parsing_context().task_id:
    dag = DbtDag(dag_id=dag_id, **config, **recorded, {_WINDOW})
else:
    with DAG(dag_id), TaskGroup("m2"):
        task(task_id="run")(lambda: None)()
""",
}
_EMPTY = """
from airflow.sdk import DAG, task
with DAG(dag_id, **recorded):
    task(task_id="run")(lambda: None)()
"""
_OURS = "from metadag import MetaDag\ndag = MetaDag(dag_id=dag_id, **config, **recorded)"


@dataclass
class Scheduler:
    home: Path
    api: httpx.Client

    def deploy(self, dag_id: str, text: str) -> None:
        (self.home / "draft").write_text(f"dag_id = {dag_id!r}\n{_RECORD}{text}")
        (self.home / "draft").replace(self.home / "dags" / f"{dag_id}.py")
        while not self.api.patch(f"/dags/{dag_id}", json={"is_paused": False}).is_success:
            assert not (errors := self.api.get("/importErrors").json()["import_errors"]), errors
            time.sleep(1)

    def run(self, dag_id: str, ending: str = "", **conf: Any) -> tuple[float, list[Cost]]:
        """The run's wall time, and the costs of the tasks whose ids have that ending."""
        run = self.api.post(f"/dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": conf}).json()
        while run["state"] not in ("success", "failed"):
            time.sleep(2)
            run = self.api.get(f"/dags/{dag_id}/dagRuns/{run['dag_run_id']}").json()
        assert run["state"] == "success", f"{dag_id} failed. Its logs are in {self.home}."
        # The last task's callback comes after its state.
        time.sleep(2)
        lines = map(json.loads, (self.home / "costs").read_text().splitlines())
        costs = [
            Cost(*cost) for *ids, task, cost in lines if ids == [dag_id, run["dag_run_id"]] and task.endswith(ending)
        ]
        return (
            datetime.fromisoformat(run["end_date"]) - datetime.fromisoformat(run["start_date"])
        ).total_seconds(), costs


@contextmanager
def scheduler(home: Path, server: Postgres, preload: bool, slots: int) -> Iterator[Scheduler]:
    settings = {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": Warehouse.create(server).url,
        "AIRFLOW__METADAG__PRELOAD": str(preload),
        "AIRFLOW__CORE__PARALLELISM": str(slots),
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
        "AIRFLOW__COSMOS__CACHE_DIR": str(home / "cosmos"),
        "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "1",
        "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "36000",
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "3600",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
    }
    with local_airflow(home, settings) as airflow, airflow.client() as api:
        yield Scheduler(home, api)


def _prepared(folder: Path, server: Postgres, models: int) -> Project:
    """The schema holds a relation for every model, as it would in production."""
    project = Project.generate(folder / f"project{models}", server, models)
    project.warehouse.run("create schema analytics; create table analytics.m2 as select * from raw.events limit 0")
    for index in (0, 1, *range(3, models)):
        project.warehouse.run(f"create view analytics.m{index} as select * from raw.events")
    return project


def batch(folder: Path, server: Postgres) -> Iterator[Row]:
    """One one-day batch."""
    projects = {models: _prepared(folder, server, models) for models in (10, 30, 500, 3000)}

    def ours(airflow: Scheduler, models: int, first_day: str) -> Cost:
        airflow.deploy(f"ours{models}", projects[models].dag_file(_ONE_MODEL["ours"]))
        _, costs = airflow.run(f"ours{models}", "run", start_date=first_day, days_max=5, batch_days=1)
        return Cost.typical(costs)

    def stock(airflow: Scheduler, models: int, runs: int) -> Cost:
        airflow.deploy(f"stock{models}", projects[models].dag_file(_ONE_MODEL["stock"]))
        return Cost.typical(airflow.run(f"stock{models}", day=f"2023-07-0{1 + day}")[1][0] for day in range(runs))

    with scheduler(folder / "warm", server, preload=True, slots=1) as airflow:
        warm = {models: ours(airflow, models, "2023-06-01") for models in projects}
    with scheduler(folder / "cold", server, preload=False, slots=1) as airflow:
        cold = {models: ours(airflow, models, "2023-06-06") for models in (10, 500)}
        airflow.deploy("empty", _EMPTY)
        empty = Cost.typical(airflow.run("empty")[1][0] for _ in range(3))
        theirs = {models: stock(airflow, models, runs) for models, runs in ((10, 3), (500, 3), (3000, 1))}
    yield Row("Batch task, 500 models", warm[500], "stock Cosmos", theirs[500], 15)
    yield Row("Batch task, 10 models", warm[10], "stock Cosmos", theirs[10], 5)
    yield Row("Batch task, 10 models", warm[10], "an empty task", empty)
    yield Row("Batch task, 3,000 models", warm[3000], "metadag, 30 models", warm[30], 0.5)
    yield Row("Batch task, 3,000 models", warm[3000], "stock Cosmos", theirs[3000], 1, "megabytes")
    for models, cost in cold.items():
        yield Row(f"Batch task, {models} models, no preload", cost, "stock Cosmos", theirs[models])


def daily(folder: Path, server: Postgres) -> Iterator[Row]:
    """One new day of a 100-model project, two tasks at a time. The CPU time is that of all tasks."""
    project = Project.generate(folder / "project", server, 100)

    def total(wall: float, costs: list[Cost]) -> Cost:
        return Cost(sum(cost.cpu for cost in costs), wall)

    with scheduler(folder / "warm", server, preload=True, slots=2) as airflow:
        airflow.deploy("ours", project.dag_file(_OURS))
        airflow.run("ours", as_of="2023-06-30")
        ours = total(*airflow.run("ours", as_of="2023-07-01"))
    # Stock Cosmos starts from a parse made with the run's own vars, so none of its tasks parses in full.
    project.dbt("parse", "--vars", "{start_date: '2023-07-01', days_max: 1}")
    with scheduler(folder / "cold", server, preload=False, slots=2) as airflow:
        airflow.deploy("stock", project.dag_file(f"dag = DbtDag(dag_id=dag_id, **config, **recorded, {_WINDOW})"))
        theirs = total(*airflow.run("stock", day="2023-07-01"))
    row = Row("Daily run, 100 models", ours, "stock Cosmos", theirs, 3)
    yield from (row, replace(row, by="wall"))


def parallel(folder: Path, server: Postgres) -> Iterator[Row]:
    """Twelve batches whose SQL sleeps for 15 seconds."""
    costs = {}
    with scheduler(folder / "airflow", server, preload=True, slots=4) as airflow:
        for most in (1, 4):
            project = Project.empty(folder / f"project{most}", server)
            sql = "select id, date from {{ source('raw', 'events') }}, (select pg_sleep(15)) as nap"
            project.model("slow", "batched", sql, days_max=1, max_active_batches=most)
            project.dbt("parse")
            airflow.deploy(f"most{most}", project.dag_file(_OURS))
            wall, tasks = airflow.run(f"most{most}", as_of="2023-06-13")
            assert project.warehouse.run("select count(*) from analytics.slow") == [(1200,)]
            costs[most] = Cost(sum(task.cpu for task in tasks), wall)
    yield Row("12 waiting batches, 4 at a time", costs[4], "one at a time", costs[1], 2.5, "wall")
