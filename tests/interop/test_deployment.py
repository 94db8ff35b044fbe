"""What a machine's owner meets: an old toolkit, an unusable GPU, a renewed certificate."""

import http.client
import os
import shutil
import ssl
import subprocess

import pytest
from harness import DEVICE, PROGRAM, ROOT, Daemon, can_unshare, wait_until


def run(*command, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=60, **options
    )
    return result.returncode, result.stdout + result.stderr


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.skipif(not (ROOT / "Makefile").exists(), reason="this is not a checkout")
@pytest.mark.parametrize(
    ("release", "cards", "sentence"),
    [
        ("11.5", "8.0", "is CUDA 11.5, and tensord needs 12.0 or later"),
        ("12.0", "7.0", "compute capability 7.0 is too old"),
        ("12.0", "12.0", "CUDA 12.0 cannot build for sm_120"),
        ("12.0", "7.0 8.0", None),
    ],
)
def test_the_build_says_why_it_cannot_serve_a_card(tmp_path, release, cards, sentence):
    known = "printf 'compute_%s\\n' 70 75 80 90"
    write_script(tmp_path / "nvcc", f"[ $1 = --version ] && echo release {release}, V || {known}")
    write_script(tmp_path / "nvidia-smi", f"printf '%s\\n' {cards}")
    options = tmp_path / "generated/cuda_options"
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    status, output = run("make", "-C", ROOT, f"BUILD={tmp_path}", options, env=environment)
    if sentence:
        assert status != 0
        assert sentence in output
    else:
        assert options.read_text().split() == ["yes", "80"]


@pytest.mark.skipif(not can_unshare(), reason="bubblewrap cannot run here")
@pytest.mark.skipif(DEVICE != "cpu", reason="this machine's GPU is usable")
def test_a_gpu_that_cannot_be_used_stops_the_start():
    sandbox = "bwrap --ro-bind / / --dev /dev --bind /dev/null /dev/nvidia0 --die-with-parent"
    command = *sandbox.split(), "--unsetenv", "CUDA_VISIBLE_DEVICES", PROGRAM
    command += "--listen", "127.0.0.1:0"
    for options in [], ["--check"]:
        status, output = run(*command, *options)
        assert status == 1
        assert "there is a GPU, and it cannot be used" in output
    assert run(*command, "--check", "--device", "cpu")[0] == 0


def test_a_renewed_certificate_serves_new_connections(tmp_path, certificate):
    cert, key = (shutil.copy(path, tmp_path) for path in certificate)
    renew = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=renewed "
        "-addext subjectAltName=IP:127.0.0.1 -keyout new-key.pem -out new-cert.pem"
    )
    assert run(*renew.split(), cwd=tmp_path)[0] == 0

    def ask(connection):
        connection.request("GET", "/v2/health/ready")
        assert connection.getresponse().read()
        return connection

    def connect(trusted):
        context = ssl.create_default_context(cafile=trusted)
        return ask(http.client.HTTPSConnection("127.0.0.1", daemon.port, context=context))

    with Daemon("--tls-cert", cert, "--tls-key", key) as daemon:
        kept = connect(cert)
        shutil.copy(tmp_path / "new-cert.pem", cert)
        wait_until(lambda: "keeping the present certificate" in daemon.log())
        connect(certificate[0]).close()
        (tmp_path / "new-key.pem").replace(key)
        wait_until(lambda: "read a certificate" in daemon.log())
        connect(cert).close()
        with pytest.raises(ssl.SSLCertVerificationError):
            connect(certificate[0])
        ask(kept).close()
