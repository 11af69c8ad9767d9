import configparser
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from support.deployment import REPO, call


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (file,) = WheelBuilder(str(REPO)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_it_holds_the_library_the_macro_package_and_the_demo_and_nothing_built(wheel):
    built = {"__pycache__", "target", "logs", "dbt_packages", "package-lock.yml", ".user.yml", "metadag.duckdb"}
    places = {
        "include/metadag": "metadag",
        "dbt/metadag": "metadag/bundled/metadag",
        "dbt/scooters": "metadag/bundled/scooters",
    }
    sources = {
        str(inside / file.relative_to(REPO / outside))
        for outside, inside in ((outside, Path(inside)) for outside, inside in places.items())
        for file in (REPO / outside).rglob("*")
        if file.is_file() and not built & set(file.relative_to(REPO).parts)
    }
    assert {name for name in wheel if ".dist-info/" not in name} == sources
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in wheel)


def test_its_entry_points_name_modules_in_it(wheel):
    points = configparser.ConfigParser()
    points.read_string(next(data for name, data in wheel.items() if name.endswith("entry_points.txt")).decode())
    assert set(points.sections()) == {"console_scripts", "pytest11", "airflow.plugins"}
    for target in (target for group in points.values() for target in group.values()):
        module, _, name = target.partition(":")
        assert name.encode() in wheel[f"{module.replace('.', '/')}.py"]


def test_make_refuses_a_python_that_is_too_old_before_making_a_venv(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.version_info, sys.version = (3, 10, 0), '3.10.0'")
    done = call("make", "demo", f"VENV={tmp_path / 'venv'}", cwd=REPO, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode != 0
    assert "metadag needs Python 3.11 to 3.13, not 3.10.0" in done.stdout
    assert not (tmp_path / "venv").exists()
