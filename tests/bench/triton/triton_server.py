"""Runs the Triton Inference Server that NVIDIA ships in the nvidia-pytriton package."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Server, free_port

MODEL = "squared_hinge_loss"
CONFIG = """
backend: "python"
input [{ name: "y_pred", data_type: TYPE_FP32, dims: [-1] },
       { name: "y_true", data_type: TYPE_FP32, dims: [-1] }]
output [{ name: "loss", data_type: TYPE_FP32, dims: [1] }]
"""
START_SECONDS = 60


def write_repository(repository: Path, instances: int) -> None:
    model = repository / MODEL
    (model / "1").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("model.py"), model / "1")
    group = f"instance_group [{{ kind: KIND_CPU, count: {instances} }}]"
    (model / "config.pbtxt").write_text(CONFIG + group)


def choose_stub(home: Path) -> None:
    """The package has the back end's worker program for each version of Python."""
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", home / "backends/python")


def environment(package: Path) -> dict[str, str]:
    """Gives the back end's embedded interpreter this one's library and packages."""
    return {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "LD_LIBRARY_PATH": f"{package}/nvidia_pytriton.libs:{sysconfig.get_config_var('LIBDIR')}",
        "OPENBLAS_NUM_THREADS": "1",  # there is an instance for each core
    }


@contextmanager
def running_triton(package: Path, instances: int) -> Iterator[Server]:
    home = package / "pytriton/tritonserver"
    choose_stub(home)
    server = Server(free_port())
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        write_repository(Path(folder), instances)
        command = [
            home / "bin/tritonserver",
            f"--model-repository={folder}",
            f"--backend-directory={home}/backends",
            "--backend-config=python,shm-default-byte-size=268435456",
            "--http-address=127.0.0.1",
            f"--http-port={server.port}",
            "--allow-grpc=false",
            "--allow-metrics=false",
        ]
        process = subprocess.Popen(command, env=environment(package), stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"Triton did not start:\n{log.read()}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()
            process.wait()
