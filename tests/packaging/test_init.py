import shlex

import pytest
import yaml

from metadag.cli.init import _with_package, init
from metadag.errors import InputError
from support.deployment import doc_example, run_dag_file, succeed, write_files

OURS = {"local": "local_packages/metadag"}


def make_project(folder, output, **files):
    profiles = {"firm": {"target": "dev", "outputs": {"dev": output}}}
    config = {"name": "sales", "profile": "firm", "model-paths": ["sql"], "macro-paths": ["jinja"]}
    write_files(folder, {"dbt_project.yml": yaml.safe_dump(config), "profiles.yml": yaml.safe_dump(profiles), **files})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_it_writes_passes_its_test_and_builds_the_model_after_a_move(tmp_path, db, airflow_database):
    repository = tmp_path / 'it\'s a "repo" {x}'
    models = {
        "sql/orders.sql": doc_example("adopting.md", "select *"),
        "sql/orders.yml": doc_example("adopting.md", "# yaml-language-server"),
        "sql/stg_orders.sql": "select n as order_id, date '2023-12-31' + n as order_date from generate_series(1, 9) n",
        "packages.yml": "# Pinned on purpose.\npackages:\n- local: ../theirs  # shared\n",
        "../theirs/dbt_project.yml": "name: theirs",
    }
    make_project(repository / "warehouse", db.output(), **models)
    succeed(*shlex.split(doc_example("adopting.md", "metadag init")), cwd=repository)
    packages = (repository / "warehouse" / "packages.yml").read_text()
    assert (
        packages == "# Pinned on purpose.\npackages:\n- local: local_packages/metadag\n- local: ../theirs  # shared\n"
    )

    repository = repository.rename(tmp_path / "elsewhere")
    assert "1 passed" in succeed("pytest", cwd=repository)
    assert run_dag_file(repository / "dags" / "sales_dag.py", as_of="2024-01-06") == "success"
    assert db.run("select order_id from analytics.orders order by 1") == [(1,), (2,), (3,), (4,), (5,)]


def test_it_overwrites_nothing_and_adds_nothing_twice(tmp_path, db, capsys):
    theirs = {"dags/sales_dag.py": "# mine", "tests/test_sales_dag.py": "# mine", "target/manifest.json": "{}"}
    make_project(tmp_path, db.output(), **theirs, **{"sql/one.sql": "select 1"})
    init(tmp_path, airflow_dir=tmp_path, macros=True)
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    assert capsys.readouterr().out.count("Kept") == 3
    (tmp_path / "jinja" / "metadag_replace_window.sql").rename(tmp_path / "jinja" / "renamed.sql")
    before = contents(tmp_path)
    init(tmp_path, airflow_dir=tmp_path, macros=True)
    assert contents(tmp_path) == before


def test_without_macros_it_leaves_the_project_alone_and_finds_the_profile_at_home(tmp_path, db, monkeypatch, capsys):
    project, airflow = tmp_path / "project", tmp_path / "airflow"
    bad_meta = "{{ config(materialized='incremental', meta={'incrementality': {'days_max': 1}}) }} select 1"
    make_project(project, db.output(), **{"sql/one.sql": bad_meta})
    (tmp_path / ".dbt").mkdir()
    (project / "profiles.yml").rename(tmp_path / ".dbt" / "profiles.yml")
    monkeypatch.setenv("HOME", str(tmp_path))
    before = contents(project)
    init(project, airflow_dir=airflow)
    assert contents(project).keys() - before.keys() == {project / "target" / "manifest.json"}
    assert "Path.home() / '.dbt/profiles.yml'" in (airflow / "dags" / "sales_dag.py").read_text()
    assert "`metadag check` lists them" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "target", "message"), [("sql", None, "no dbt_project.yml"), (".", "prod", "target named 'prod'")]
)
def test_bad_input_writes_nothing(tmp_path, db, folder, target, message):
    make_project(tmp_path, db.output(), **{"sql/one.sql": "select 1"})
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        init(tmp_path / folder, target=target, airflow_dir=tmp_path, macros=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# none yet",
        "packages:",
        "packages: []  # none yet\n",
        "\ufeffpackages:\r\n\r\n    # utils\r\n    - package: a/b\r\n      version: 1.0.0\r\n",
        "projects:\n  - name: core\npackages:\n- local: ../x",
    ],
)
def test_the_package_joins_a_list_however_it_is_laid_out(tmp_path, text):
    (tmp_path / "packages.yml").write_bytes(text.encode())
    result, before = _with_package(tmp_path / "packages.yml"), yaml.safe_load(text) or {}
    assert yaml.safe_load(result) == {**before, "packages": [OURS, *(before.get("packages") or [])]}
    assert result.count("#") == text.count("#")
    assert result.count("\r\n") in (0, result.count("\n"))


def test_a_list_that_cannot_be_extended_in_place_is_refused(tmp_path):
    (tmp_path / "packages.yml").write_text("packages: [{local: ../x}]")
    with pytest.raises(InputError, match="one `-` to each entry"):
        _with_package(tmp_path / "packages.yml")
