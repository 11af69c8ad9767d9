"""Every task imports the DAG file again. There, only that task is made, from a recipe that an earlier one kept."""

import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from metadag.airflow.recipes import Recipe
from metadag.warehouse.session import cache_folder, source_stamp


class RecipeBook:
    """The recipes of one DAG or task group, for as long as `inputs` stay as they are."""

    def __init__(self, name: object, inputs: object) -> None:
        self._path = cache_folder("recipes", name) / "recipes.sqlite"
        self._stamp = repr([inputs, source_stamp("airflow"), source_stamp("project")])
        self._db = sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True) if self._path.exists() else None
        self._read = cache(self._fetch)

    @property
    def is_current(self) -> bool:
        return bool(self._db and self._read(":stamp") == self._stamp)

    def _fetch(self, name: str) -> Any:
        assert self._db
        row = self._db.execute("select data from entry where name = ?", (name,)).fetchone()
        return row and pickle.loads(row[0])

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._read(":ids")

    def get(self, task_id: str) -> Recipe | None:
        recipe: Recipe | None = self._read(task_id)
        return recipe and replace(recipe, duty=replace(recipe.duty, scope=self._read(":scope")))

    def keep(self, recipes: Mapping[str, Recipe], ids: frozenset[str]) -> None:
        """`ids` are those of all groups and tasks, with or without a recipe."""
        entries: dict[str, Any] = {":stamp": self._stamp, ":ids": ids}
        for id, recipe in recipes.items():
            entries[":scope"] = recipe.duty.scope
            entries[id] = replace(recipe, duty=replace(recipe.duty, scope=None))  # type: ignore[arg-type]
        with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            with closing(sqlite3.connect(Path(folder, "draft"))) as db, db:
                db.execute("create table entry (name text primary key, data blob)")
                db.executemany("insert into entry values (?, ?)", ((k, pickle.dumps(v)) for k, v in entries.items()))
            Path(folder, "draft").replace(self._path)


class Unfinished(dict[str, Any]):
    """Replaces a dict of tasks. Whoever asks it for one that was left out has the rest made first."""

    def __init__(self, tasks: dict[str, Any], finish: Callable[[], None], is_left_out: Callable[[str], bool]) -> None:
        super().__init__(dict.items(tasks))
        self._parts = [*getattr(tasks, "_parts", ()), (finish, is_left_out)]
        self.is_listed_whole = True

    def _finish(self, name: Any = None) -> None:
        for finish, is_left_out in self._parts:
            if name is None or (not super().__contains__(name) and is_left_out(name)):
                finish()

    def __contains__(self, name: object) -> bool:
        self._finish(name)
        return super().__contains__(name)

    def __getitem__(self, name: str) -> Any:
        self._finish(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._finish(name)
        return super().get(name, default)

    def values(self) -> Any:
        if self.is_listed_whole:
            self._finish()
        return super().values()

    def items(self) -> Any:
        if self.is_listed_whole:
            self._finish()
        return super().items()


def leave_unfinished(dag: Any, group: Any, book: RecipeBook, finish: Callable[[], None]) -> None:
    """The rest of the DAG file may look at any task. Airflow's own checks, which begin with `validate`, need none."""
    dag.task_dict = Unfinished(dag.task_dict, finish, book.__contains__)
    group.children = Unfinished(group.children, finish, book.__contains__)
    # Edges to and from a task group walk its children, and do not matter to the task that runs.
    group.children.is_listed_whole = False

    def validate() -> None:
        dag.task_dict.is_listed_whole = False
        type(dag).validate(dag)

    dag.validate = validate
