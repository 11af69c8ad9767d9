"""Adds the integrity checks of a DAG folder to a pytest run. Does nothing until `metadag_dags` is set."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from metadag.errors import MetadagError
from metadag.integrity import CHECKS, find_problems

_LISTS = {
    "expect": "the id of a DAG that must exist",
    "ignore": "a glob of models or tests that no DAG is meant to run",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("metadag", "integrity checks of Airflow DAGs")
    group.addoption("--metadag-dags", metavar="FOLDER", help="check the DAGs in this folder")
    parser.addini("metadag_dags", "check the DAGs in this folder")
    for name, meaning in _LISTS.items():
        group.addoption(f"--metadag-{name}", action="append", metavar="NAME", help=f"{meaning}; may be repeated")
        parser.addini(f"metadag_{name}", f"each entry is {meaning}", type="args")  # type: ignore[maybe-unrecognized-str-typeform]


# First, so that -k and --deselect apply to the checks too.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    here = config.invocation_params.dir
    if typed := config.getoption("metadag_dags"):
        folder = here / typed
    elif (typed := config.getini("metadag_dags")) and any((here / path).is_dir() for path in config.args):
        folder = config.rootpath / typed
    else:
        return
    items += session.genitems(DagFolder.from_parent(session, name="metadag", nodeid="metadag", path=folder))


class DagFolder(pytest.Collector):
    """Collects one pytest item for each integrity check of a folder of DAGs."""

    def collect(self) -> Iterator[pytest.Item]:
        return (Check.from_parent(self, name=check) for check in CHECKS)

    @cached_property
    def problems(self) -> dict[str, list[str]]:
        """Each check's problems, found once for all. If the folder cannot be checked, every check has that error."""
        config = self.config
        lists = {name: config.getoption(f"metadag_{name}") or config.getini(f"metadag_{name}") for name in _LISTS}
        try:
            return find_problems(self.path, **lists)
        except MetadagError as error:
            return {check: [str(error)] for check in CHECKS}


class Check(pytest.Item):
    """One integrity check as a test. It fails with the problems that the check found."""

    parent: DagFolder

    def runtest(self) -> None:
        if problems := self.parent.problems[self.name]:
            pytest.fail("\n".join(problems), pytrace=False)

    def reportinfo(self) -> tuple[Path, Any, str]:
        return self.path, 0, f"metadag: {self.name}"
