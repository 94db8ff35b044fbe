import pytest
from harness import Daemon


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as started:
        yield started
