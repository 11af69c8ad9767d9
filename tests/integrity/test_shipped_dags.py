"""The Astro project. No image is built: the Dockerfile's own step makes the manifests in a copy of its context."""

import json
import re
import runpy
import shutil
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from metadag.integrity import assert_integrity
from metadag.sandbox.telemetry import TELEMETRY_OFF
from support.deployment import REPO, doc_example, run_dag_file, succeed

SETTINGS = yaml.safe_load((REPO / "airflow_settings.yaml").read_text())["airflow"]
PYPROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
STEPS = re.findall(r"(?m)^([A-Z]+) (.*)", (REPO / "Dockerfile").read_text().replace("\\\n", ""))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    for name in ("dags", "dbt"):
        shutil.copytree(REPO / name, folder / name, ignore=shutil.ignore_patterns("target", "dbt_packages"))
    (step,) = [command for word, command in STEPS if word == "RUN" and "dbt parse" in command]
    succeed("sh", "-c", step, cwd=folder)
    return folder


def test_both_dags_pass_every_check_without_a_database(image):
    example = doc_example("integrity.md", "from pathlib import Path")
    names = {"__file__": str(image / "tests" / "test_dags.py")}
    exec(example, names)
    assert names["assert_integrity"] is assert_integrity
    names["test_dags"]()


def test_the_settings_hold_exactly_the_pools_and_connections_that_the_dags_use(image, monkeypatch):
    monkeypatch.setenv("METADAG_DBT_DIR", str(image / "dbt"))
    dags = [runpy.run_path(str(file))["dag"] for file in REPO.glob("dags/*.py")]
    tasks = [task for dag in dags for task in dag.tasks if task.task_type != "EmptyOperator"]
    connections = {task.profile_config.profile_mapping.conn_id for task in tasks if not task.is_mapped}
    assert connections == {connection["conn_id"] for connection in SETTINGS["connections"]}
    assert {task.pool for task in tasks} == {pool["pool_name"] for pool in SETTINGS["pools"]}


def test_a_dag_writes_to_the_warehouse_of_its_connection(image, db, airflow_database, monkeypatch):
    (declared,) = SETTINGS["connections"]
    server = db.server
    connection = {"host": server.host, "port": server.port, "login": server.user, "password": server.password}
    connection |= {"conn_type": declared["conn_type"], "schema": db.name}
    monkeypatch.setenv(f"AIRFLOW_CONN_{declared['conn_id'].upper()}", json.dumps(connection))
    assert run_dag_file(image / "dags" / "scooters.py", select="event_types") == "success"
    assert db.value("select count(*) from scooters.event_types") == 4


def test_the_documented_commands_load_both_sources(image, db):
    export, *loads = doc_example("deployment.md", "export").splitlines()
    env = db.server.environment(db.name)
    assert {pair.partition("=")[0] for pair in export.split()[1:]} <= env.keys()
    # The first days only.
    for load, until in zip(loads, ("2023-06-02", "2024-01-03"), strict=True):
        succeed("sh", "-c", load.replace(")", f" --args '{{until: {until}}}')"), cwd=image, env=env)
    assert db.value("select count(*) from scooters_raw.events") > 0
    assert db.value("select count(*) from shop_raw.orders") > 0


def test_the_requirements_are_the_dependencies_that_the_image_lacks():
    listed = {line for line in (REPO / "requirements.txt").read_text().splitlines() if line and line[0] != "#"}
    needed = {line for line in PYPROJECT["dependencies"] if Requirement(line).name != "apache-airflow"}
    assert listed == needed | {*PYPROJECT["optional-dependencies"]["postgres"], "apache-airflow-providers-postgres"}


def test_the_base_image_has_a_supported_airflow_and_python_and_telemetry_is_off():
    airflow, python = re.fullmatch(r".*/runtime:(\d+\.\d+)-\d+-python-(\d+\.\d+)", dict(STEPS)["FROM"]).groups()
    (wanted,) = [r for r in map(Requirement, PYPROJECT["dependencies"]) if r.name == "apache-airflow"]
    assert airflow in wanted.specifier
    assert python in Requirement(f"python{PYPROJECT['requires-python']}").specifier
    assert dict(pair.split("=") for pair in dict(STEPS)["ENV"].split()) == TELEMETRY_OFF
