import pytest
from harness import Daemon


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--allow-shared-memory") as started:
        yield started
