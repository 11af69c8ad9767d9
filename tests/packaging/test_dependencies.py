"""What the code imports, held against what pyproject.toml declares."""

import ast
import sys
import tomllib
from functools import cache
from importlib.metadata import files, packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.deployment import REPO

PYPROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())
OWN = {"metadag", "benchmarks", "support", "compatibility"}
# Each is released with the distribution that it maps to, which brings it.
COMES_WITH = {
    "apache-airflow-core": "apache-airflow",
    "apache-airflow-task-sdk": "apache-airflow",
    "trino": "dbt-trino",
}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def imported_modules(file):
    """Wherever they stand in the file, with those given to `import_module` as plain text."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom(level=0):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=name)]):
                yield name


@cache
def installed_modules():
    """The distribution of each module. Many share the packages `airflow` and `dbt`, so the top name does not tell."""
    return {
        ".".join(file.with_suffix("").parts).removesuffix(".__init__"): canonicalize_name(distribution)
        for distribution in sorted({name for found in packages_distributions().values() for name in found})
        for file in files(distribution) or ()
        if file.suffix == ".py"
    }


def distribution_of(module):
    """One that is not installed is taken to be named like its package."""
    while module not in installed_modules() and "." in module:
        module = module.rpartition(".")[0]
    name = installed_modules().get(module, module)
    return COMES_WITH.get(name, name)


def importers(*folders):
    """For each distribution, the files that import it."""
    found = {}
    for file in (file for folder in folders for file in (REPO / folder).rglob("*.py")):
        for module in imported_modules(file):
            if module.partition(".")[0] not in OWN | sys.stdlib_module_names:
                found.setdefault(distribution_of(module), set()).add(str(file.relative_to(REPO)))
    return found


def test_the_library_declares_what_it_imports_and_nothing_else():
    imported, declared = importers("include", "dags"), names(PYPROJECT["project"]["dependencies"])
    # Only pytest itself loads the plugin.
    assert imported.pop("pytest") == {"include/metadag/pytest_plugin.py"}
    # And only a project on Postgres its driver.
    assert imported.pop("psycopg2-binary") == {"include/metadag/dialects/postgres.py"}
    assert "psycopg2-binary" in names(PYPROJECT["project"]["optional-dependencies"]["postgres"])
    assert {name: found for name, found in imported.items() if name not in declared} == {}
    assert declared - imported.keys() == set()


def test_the_tests_and_benchmarks_import_only_what_is_declared():
    project = PYPROJECT["project"]
    groups = (
        project["dependencies"],
        *project["optional-dependencies"].values(),
        *PYPROJECT["dependency-groups"].values(),
    )
    declared = names(line for group in groups for line in group)
    assert {name: found for name, found in importers("tests", "benchmarks").items() if name not in declared} == {}
