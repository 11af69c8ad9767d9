import pytest

from support.lake import Lake, private_trino


@pytest.fixture(scope="session")
def trino_server(tmp_path_factory):
    with private_trino(tmp_path_factory.mktemp("trino")) as server:
        yield server


@pytest.fixture
def lake(tmp_path, db, trino_server, airflow_database):
    made = Lake(tmp_path / "lake", db, trino_server)
    yield made
    made.dag_file.unlink(missing_ok=True)
