"""pip's two ways to the daemon, each into an empty environment away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import first_hour
import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a checkout")

# What manylinux lets a wheel take from the machine.
SYSTEMS_OWN = re.compile(r"/(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+))\.so")
PYTORCHS_PACKAGES = Path(sysconfig.get_path("platlib"), "nvidia").resolve()


def shell(command, **options):
    return subprocess.check_output(command, shell=True, text=True, **options)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        shell(f"{sys.executable} -m venv --without-pip {folder}")

    def install(self, requirements, **variables):
        pip = f"{sys.executable} -m pip --python {self.folder}/bin/python install --quiet"
        shell(f"{pip} --no-compile {requirements}", cwd=self.folder, env=os.environ | variables)

    def run(self, command):
        variables = {"PATH": f"{self.folder}/bin:/usr/bin", "HOME": self.folder}
        return shell(command, cwd=self.folder, env=variables)

    def spend_first_hour(self):
        """Returns the libraries that the daemon loaded."""
        shutil.copy(first_hour.__file__, self.folder)
        first_hour.save_model(self.folder / "net.onnx")
        return self.run("python first_hour.py net.onnx").split()


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """They are made of what is already built, and so for its GPUs alone."""
    folder = tmp_path_factory.mktemp("dist")
    has_cuda, *options = (BUILD / "generated/cuda_options").read_text().split()
    built = f"CUDA={has_cuda} CUDA_ARCH='{' '.join(each for each in options if each[0] != '-')}'"
    shell(f"make -C {ROOT} wheel BUILD={BUILD} WHEEL_BUILD={BUILD} DIST={folder} {built}")
    return folder


@pytest.fixture(scope="module")
def installed(wheels, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("installed"))
    environment.install(f"{wheels}/*.whl")
    return environment


def test_the_wheel_trains_and_serves_with_its_own_libraries(wheels, installed):
    (wheel,) = wheels.glob("tensord_server-*-py3-none-manylinux_*.whl")
    assert wheel.stat().st_size < 100e6
    loaded = installed.spend_first_hour()
    assert any("libopenblas" in path for path in loaded)
    linked = installed.run("ldd lib/*/site-packages/tensord_server/bin/tensorctl")
    for path in loaded + re.findall(r"=> (\S+)", linked):
        assert path.startswith(str(installed.folder)) or SYSTEMS_OWN.search(path)


def test_the_daemon_takes_nvidias_libraries_from_pytorchs_packages(wheels, installed, tmp_path):
    check = "tensord --check --listen 127.0.0.1:0"
    toolkit = re.search(r"with CUDA (\d+)", installed.run(check))
    if not (toolkit and any(PYTORCHS_PACKAGES.glob(f"*/lib/libnvrtc.so.{toolkit[1]}"))):
        pytest.skip("PyTorch has no packages of this build's CUDA")
    (tmp_path / "nvidia").symlink_to(PYTORCHS_PACKAGES)
    findings = installed.run(f"PYTHONPATH={tmp_path} {check}")
    for library in "cuBLAS", "cuDNN", "NVRTC":
        assert re.search(f"{library} +found: {PYTORCHS_PACKAGES}/", findings)

    # The extra asks for just those, so it leaves PyTorch's in place.
    pip = f"{sys.executable} -m pip install --dry-run --no-index"
    plan = shell(f"{pip} {wheels}/*.whl 'tensord-server[cuda]'")
    for package in "cublas", "cudnn", "cuda-nvrtc":
        assert f"already satisfied: nvidia-{package}" in plan


def test_a_git_url_builds_a_daemon_that_trains_and_serves(tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    files = "git ls-files --cached --others --exclude-standard"
    shell(f"{files} | tar -c --ignore-failed-read -T - | tar -x -C {repository}", cwd=ROOT)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm test"
    shell(f"git init -q && git add . && {commit}", cwd=repository)

    environment = Environment(tmp_path / "environment")
    url = f"git+file://{repository}"
    # Unoptimised and for the CPU, it compiles in a small part of the time.
    quickly = {"CUDA": "no", "CFLAGS": "-O0", "MAKEFLAGS": "VECTOR_FLAGS="}
    as_a_user = {"BUILD": "build", "MAKELEVEL": "0", "WERROR": ""}
    environment.install(f"{url} {url}#subdirectory=clients/python", **quickly, **as_a_user)
    shutil.rmtree(repository)
    assert "for the CPU only" in environment.run(
        "tensord --check --listen 127.0.0.1:0 --device cpu"
    )
    assert environment.spend_first_hour()
