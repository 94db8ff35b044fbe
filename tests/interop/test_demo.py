import subprocess
import sys

import pytest
from harness import ROOT

pytest.importorskip("sklearn")


def test_the_svm_reaches_the_optimum(daemon):
    demo = [sys.executable, ROOT / "clients/examples/svm.py", "--url", daemon.url]
    result = subprocess.run(demo, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "objective 0.752148, 561 of 569 right" in result.stdout
    assert daemon.call("GET", "/v2/optimizers/svm")["step"] == 500
