"""A lab on DuckDB."""

from contextlib import closing

import duckdb

from support.lab import StepLab


class _File:
    """As much of `Database` as a lab needs."""

    def __init__(self, path):
        self.path = path

    def output(self):
        return {"type": "duckdb", "path": str(self.path), "schema": "analytics"}

    def run(self, sql):
        with closing(duckdb.connect(str(self.path))) as connection:
            return connection.execute(sql).fetchall()


class Duck(StepLab):
    def __init__(self, folder):
        folder.mkdir()
        super().__init__(folder, _File(folder / "lab.duckdb"))
