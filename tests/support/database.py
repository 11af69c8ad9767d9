from contextlib import closing
from dataclasses import dataclass

import psycopg2

from metadag.sandbox.postgres import Postgres


@dataclass
class Database:
    server: Postgres
    name: str

    @property
    def login(self):
        server = self.server
        return {
            "host": server.host,
            "port": server.port,
            "user": server.user,
            "password": server.password,
            "dbname": self.name,
        }

    def output(self, schema="analytics"):
        """This database as one output of a dbt profile."""
        return {"type": "postgres", "schema": schema, "threads": 1, **self.login}

    def run(self, sql, *values):
        """Commits the SQL and returns its rows, if it has any."""
        with closing(psycopg2.connect(**self.login)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else None

    def value(self, sql, *values):
        return self.run(sql, *values)[0][0]
