"""Parses a DAG folder in two processes, and compares what they saw."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from metadag.errors import InputError
from metadag.sandbox.telemetry import TELEMETRY_OFF

CHECKS = ("imports", "no_cycle", "stable", "batches_mapped", "tests_run", "tests_gate")
_MOST_PLACES = 5


def assert_integrity(folder: Path | str, expect: Iterable[str] = (), ignore: Iterable[str] = ()) -> None:
    """All checks as one test. Takes what `find_problems` takes."""
    __tracebackhide__ = True
    found = find_problems(folder, expect, ignore)
    if lines := [f"{check}: {problem}" for check, problems in found.items() for problem in problems]:
        raise AssertionError("\n".join(lines))


def find_problems(folder: Path | str, expect: Iterable[str] = (), ignore: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each check's problems.

    `expect` holds the ids of DAGs that must exist; `ignore`, globs of models and tests that no DAG is meant to run.
    """
    folder = Path(folder).resolve()
    if not folder.is_dir():
        raise InputError(f"The DAG folder {folder} does not exist. Give the folder that holds the DAG files.")
    with tempfile.TemporaryDirectory(prefix="metadag-integrity-") as scratch:
        first = _survey(folder, Path(scratch), 1, {"ignore": _listed(ignore)})
        second = _survey(folder, Path(scratch), 2, None) if first["dags"] else first
    problems = {check: list(dict.fromkeys(first["problems"].get(check, []))) for check in CHECKS}
    problems["imports"] += [
        f"No DAG has the id {id}; found: {', '.join(first['dags']) or 'none'}. "
        'Airflow skips a file that lacks the words "airflow" and "dag", or that .airflowignore names.'
        for id in _listed(expect)
        if id not in first["dags"]
    ]
    problems["stable"] += _changes(first["dags"], second["dags"])
    return problems


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _survey(folder: Path, scratch: Path, hash_seed: int, checks: dict[str, Any] | None) -> dict[str, Any]:
    """In a process of its own, as in Airflow: only there do addresses and the order of sets differ."""
    env = {
        # DAG files often build paths from AIRFLOW_HOME, so the caller's is kept.
        "AIRFLOW_HOME": str(scratch),
        **os.environ,
        **TELEMETRY_OFF,
        "AIRFLOW__CORE__DAGS_FOLDER": str(folder),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{scratch / 'empty.db'}",
        # Cosmos keeps some of its caches in Airflow's database.
        "AIRFLOW__COSMOS__ENABLE_CACHE": "false",
        "PYTHONHASHSEED": str(hash_seed),
        # Cosmos hashes the dbt project's files into the DAG, and the DAG files may be among them.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    report = scratch / f"{hash_seed}.json"
    given = json.dumps({"folder": str(folder), "report": str(report), "checks": checks, "path": sys.path})
    command = [sys.executable, "-P", "-m", "metadag.integrity.survey"]
    done = subprocess.run(command, input=given, env=env, capture_output=True, text=True, errors="replace")
    if not report.exists():
        raise InputError(f"Parsing {folder} ended with code {done.returncode}:\n{done.stderr.strip()[-2000:]}")
    return dict(json.loads(report.read_text()))


def _changes(first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    mend = "Keep the clock, random values, sets and the repr of objects out of the DAG's arguments."
    for id in sorted(first.keys() ^ second.keys()):
        yield f"The DAG {id} exists in only one of two parses. {mend}"
    for id in sorted(first.keys() & second.keys()):
        tasks = sorted(first[id].get("tasks", {}).keys() ^ second[id].get("tasks", {}).keys())
        if tasks:
            yield f"The task ids of {id} differ between two parses: {', '.join(tasks[:_MOST_PLACES])}. {mend}"
        elif places := list(_differences(first[id], second[id], ())):
            shown = ", ".join(places[:_MOST_PLACES])
            yield f"Each parse of {id} would make a new DAG version; two differ in {shown}. {mend}"


def _differences(one: Any, other: Any, path: tuple[str, ...]) -> Iterator[str]:
    """Places only: a value may be a secret."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in sorted(one.keys() | other.keys()):
            yield from _differences(one.get(key), other.get(key), path if key == "__var" else (*path, key))
    elif one != other:
        yield ".".join(path)
