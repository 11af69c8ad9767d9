"""Every task imports the DAG file again. There, only that task is made, from a recipe that an earlier one kept."""

import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metadag.airflow import airflow_private
from metadag.caching import cache_folder, digest, source_stamp

if TYPE_CHECKING:
    from metadag.airflow.recipes import Recipe


class RecipeBook:
    """The recipes of one DAG or task group, for as long as `inputs` stay as they are."""

    def __init__(self, name: object, inputs: object) -> None:
        self._path = cache_folder("recipes", name) / "recipes.sqlite"
        self._stamp = digest(repr(inputs), source_stamp("airflow"), source_stamp("project"), source_stamp("planning"))
        self._db = sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True) if self._path.exists() else None
        self._read = cache(self._fetch)

    @property
    def is_current(self) -> bool:
        """Whether recipes were kept, and from the same inputs and the same code of metadag."""
        return bool(self._db and self._read(":stamp") == self._stamp)

    def _fetch(self, name: str) -> Any:
        assert self._db
        row = self._db.execute("select data from entry where name = ?", (name,)).fetchone()
        return row and pickle.loads(row[0])

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._read(":ids")

    def get(self, task_id: str) -> "Recipe | None":
        """The task's kept recipe. None if it has none, as with a task of the user's own."""
        recipe: Recipe | None = self._read(task_id)
        return recipe and replace(recipe, spec=replace(recipe.spec, scope=self._read(":scope")))

    def keep(self, recipes: Mapping[str, "Recipe"], ids: frozenset[str]) -> None:
        """Replaces the stored recipes. `ids` are those of all groups and tasks, with or without a recipe."""
        entries: dict[str, Any] = {":stamp": self._stamp, ":ids": ids}
        for id, recipe in recipes.items():
            entries[":scope"] = recipe.spec.scope
            entries[id] = replace(recipe, spec=replace(recipe.spec, scope=None))  # type: ignore[arg-type]
        with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            with closing(sqlite3.connect(Path(folder, "draft"))) as db, db:
                db.execute("create table entry (name text primary key, data blob)")
                db.executemany("insert into entry values (?, ?)", ((k, pickle.dumps(v)) for k, v in entries.items()))
            Path(folder, "draft").replace(self._path)


@dataclass
class Remainder:
    """The tasks that were left out."""

    book: RecipeBook
    make: Callable[[], None]
    is_loaded: bool = False
    """The DAG file has run. Airflow's own checks, which list the tasks, need only the one that runs."""


class Unfinished(dict[str, Any]):
    """Replaces a dict of tasks. Whoever lists it, or asks for one that was left out, has the rest made first."""

    def __init__(self, tasks: dict[str, Any], remainder: Remainder) -> None:
        super().__init__(dict.items(tasks))
        self.remainders: list[Remainder] = [*getattr(tasks, "remainders", ()), remainder]

    def _before_lookup(self, name: Any) -> None:
        for remainder in self.remainders:
            if not super().__contains__(name) and name in remainder.book:
                remainder.make()

    def _before_listing(self) -> None:
        for remainder in self.remainders:
            if not remainder.is_loaded and not airflow_private.is_housekeeping():
                remainder.make()

    def __contains__(self, name: object) -> bool:
        self._before_lookup(name)
        return super().__contains__(name)

    def __getitem__(self, name: str) -> Any:
        self._before_lookup(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._before_lookup(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def keys(self) -> Any:
        self._before_listing()
        return super().keys()

    def values(self) -> Any:
        self._before_listing()
        return super().values()

    def items(self) -> Any:
        self._before_listing()
        return super().items()


def all_tasks(dag: Any) -> list[Any]:
    """The DAG's tasks, with those that were left out."""
    tasks = airflow_private.task_dict(dag)
    for remainder in tasks.remainders if isinstance(tasks, Unfinished) else ():
        remainder.make()
    return list(dag.tasks)


def leave_unfinished(dag: Any, group: Any, book: RecipeBook, finish: Callable[[], None]) -> None:
    """Has `finish` called as soon as anything needs one of the tasks that were left out of the DAG."""
    remainder = Remainder(book, finish)

    def when_loaded() -> None:
        remainder.is_loaded = True

    airflow_private.wrap_tasks(dag, group, lambda tasks: Unfinished(tasks, remainder))
    airflow_private.after_import(dag, when_loaded)
