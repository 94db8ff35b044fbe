"""The release's Python client, and the examples in its pages, work with the present daemon."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import PROGRAM, ROOT

PACKED = ROOT / "release"  # a bundle has no history, and carries these files

pytestmark = pytest.mark.skipif(
    not (PACKED.exists() or (ROOT / ".git").exists()), reason="there is no git history here"
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if PACKED.exists():
        shutil.copytree(PACKED, folder, dirs_exist_ok=True)
    else:
        subprocess.run([ROOT / "deploy/export-release", folder], check=True)
    # The present harness knows how to start the present daemon. It uses the client beside it.
    shutil.copy(ROOT / "tests/interop/harness.py", folder / "tests/interop")
    return folder


def run_python(release, *arguments, durability="sync"):
    environment = {
        **os.environ,
        "TENSORD_DURABILITY": durability,
        "TENSORD_TEST_DAEMON": os.path.realpath(PROGRAM),
        "PYTHONPATH": f"{release}/clients/python:{os.environ.get('PYTHONPATH', '')}",
    }
    command = [sys.executable, *arguments]
    result = subprocess.run(
        command, cwd=release, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_examples_get_the_released_client(release):
    code = "import tensord; print(tensord.__file__)"
    printed = run_python(release, "tests/interop/harness.py", sys.executable, "-c", code)
    assert printed.splitlines()[-1] == f"{release}/clients/python/tensord/__init__.py"


@pytest.mark.parametrize(
    ("file", "selection", "durability"),
    [
        ("test_docs.py", "examples_print", "sync"),
        # A crash that loses nothing is no longer reported.
        ("test_python_client.py", "not installs and not a_crash_is_reported", "sync"),
        ("test_torch_optimizer.py", "", "sync"),
        ("test_sharding.py", "not ray_workers and not restarts_behind", "sync"),
        ("test_examples.py", "svm", "sync"),
        # It needs a crash to lose something.
        ("test_sharding.py", "restarts_behind", "deferred"),
    ],
)
def test_the_releases_own_tests_pass(release, file, selection, durability):
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "-k", selection
    printed = run_python(
        release, "-m", "pytest", *options, f"tests/interop/{file}", durability=durability
    )
    assert re.search(r"\b[1-9]\d* passed", printed.splitlines()[-1]), printed
