import pytest


@pytest.fixture
def lab(step_lab):
    return step_lab
