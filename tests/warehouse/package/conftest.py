import pytest

from support.plain_dbt import DuckDatabase, Project


@pytest.fixture
def project(tmp_path, db):
    return Project(tmp_path, db)


@pytest.fixture(params=["postgres", "duckdb"])
def anywhere(request, tmp_path):
    """A project on each warehouse. Its sessions are in Tokyo, a zone that no model uses."""
    if request.param == "duckdb":
        return Project(tmp_path, DuckDatabase(tmp_path / "tiny.duckdb", session_zone="Asia/Tokyo"))
    db = request.getfixturevalue("db")
    db.run(f"alter database {db.name} set timezone = 'Asia/Tokyo'")
    return Project(tmp_path, db)
