import json
import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from harness import BUILD, PROGRAM, ROOT, Daemon, can_unshare, free_port

pytestmark = pytest.mark.skipif(not (ROOT / "Makefile").exists(), reason="this is not a checkout")


def shell(command, **options):
    return subprocess.check_output(command, shell=True, text=True, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The package, unpacked."""
    folder = tmp_path_factory.mktemp("package")
    shell(f"make -C {ROOT} deb BUILD={BUILD} && dpkg-deb -R {BUILD}/tensord_*.deb {folder}")
    return folder / "usr"


def test_the_package_has_its_dependencies_pages_and_unit(prefix):
    assert re.search("Depends: .*libmicrohttpd", (prefix / "../DEBIAN/control").read_text())
    assert r"\-\-state\-dir" in shell(f"zcat {prefix}/share/man/man1/tensord.1.gz")
    assert "optimizer step" in shell(f"zcat {prefix}/share/man/man1/tensorctl.1.gz")
    assert (
        "ExecStart=/usr/bin/tensord" in (prefix / "lib/systemd/system/tensord.service").read_text()
    )


def test_the_library_exports_its_header_and_no_more(prefix):
    declared = re.findall(r"\b(tensord_\w+)\(", (prefix / "include/tensord.h").read_text())
    exported = re.findall(r" [TDBR] (\w+)", shell(f"nm -D {prefix}/lib/libtensord.so.0"))
    assert set(exported) == set(declared)


def test_the_c_example_trains_against_the_installed_daemon(prefix, tmp_path):
    flags = shell(f"pkg-config --define-prefix --cflags --libs {prefix}/lib/pkgconfig/tensord.pc")
    source = ROOT / "clients/c/example.c"
    shell(f"cc -Wall -Werror {source} -Wl,-rpath,{prefix}/lib -o example {flags}", cwd=tmp_path)
    with Daemon(program=[prefix / "bin/tensord"]) as daemon:
        losses = daemon.run(tmp_path / "example").splitlines()
        assert losses[0] == "loss 1.0000"
        assert float(losses[-1].split()[1]) < 0.01
        assert "scores" in daemon.run(prefix / "bin/tensorctl", "ls")


DOCKERFILE = ROOT / "Dockerfile"


@pytest.fixture
def slim(tmp_path):
    if not can_unshare():
        pytest.skip("bubblewrap cannot run here")
    root = tmp_path / "root"
    shell(f"{ROOT}/deploy/container/root slim {root} BUILD={BUILD}")
    yield root
    shutil.rmtree(root)


def container(root, state, **settings):
    """The start of a command that runs in that root, as the Dockerfile would have it."""
    settings = dict(re.findall(r"^ENV (\w+)=(.*)", DOCKERFILE.read_text(), re.M)) | settings
    variables = " ".join(f"--setenv {key} {value}" for key, value in settings.items())
    state.mkdir()
    return f"""bwrap --ro-bind {root} / --bind {state} /var/lib/tensord --tmpfs /tmp --proc /proc
        --dev /dev --unshare-user --uid 10001 --gid 10001 --unshare-pid --as-pid-1 --die-with-parent
        --clearenv {variables}""".split()


def test_the_images_root_serves_read_only_as_pid_1_without_privileges(slim, tmp_path):
    assert int(shell(f"du -sb {slim}").split()[0]) < 150e6
    probes = f"127.0.0.1:{free_port()}"
    sandbox = container(slim, tmp_path / "state", TENSORD_METRICS_LISTEN=probes)
    health = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE.read_text(), re.M)[1])

    for inputs in {"x": [[1, 2]], "weight": [[3, 4]]}, {"x": "y", "weight": [[2]]}:
        with Daemon("--log-format", "json", program=[*sandbox, "tensord"]) as daemon:
            daemon.run(*sandbox, *health[:-1], f"http://{probes}")
            request = {"inputs": inputs, "outputs": ["y"], "parameters": {"store.y": "y"}}
            reply = daemon.call("POST", "/v2/models/linear/infer", request)
            os.kill(int(shell(f"pgrep -P {daemon.process.pid}")), signal.SIGTERM)
            daemon.process.wait(30)
    assert reply["outputs"][0]["data"] == [22]
    assert all(json.loads(line)["message"] for line in daemon.last_log.splitlines())


def test_the_full_images_root_has_all_that_a_gpu_uses(slim, tmp_path):
    if "libcudnn.so" not in shell("/sbin/ldconfig -p") or "CUDA" not in shell(
        f"{PROGRAM} --check --device cpu --listen 127.0.0.1:0"
    ):
        pytest.skip("this needs a build with CUDA, and cuDNN")
    sandbox = container(slim, tmp_path / "state", TENSORD_METRICS_LISTEN="127.0.0.1:0")
    check = [*sandbox, "tensord", "--check", "--listen", "127.0.0.1:0"]
    assert shell(shlex.join(check)).count("cannot be loaded; install it") == 3

    shell(f"{ROOT}/deploy/container/root libraries {slim}")
    findings = shell(shlex.join(check))
    assert re.findall(r"(\w+) +found: /usr/", findings) == ["OpenBLAS", "cuBLAS", "cuDNN", "NVRTC"]

    # cuDNN loads its parts only for a GPU, so this follows the names that they hold.
    (folder,) = (path.parent for path in slim.glob("usr/lib/*/libcudnn.so.*"))
    present = {path.name.partition(".so")[0] for path in folder.iterdir()}
    named = shell(
        f"grep -ahoE 'libcudnn_[a-z_]+[.]so' {folder}/libcudnn{{,_graph}}.so.*", executable="bash"
    )
    needed = shell(f"readelf -d {folder}/libcudnn* | grep NEEDED")
    absent = set(re.findall(r"(lib[\w+]+)[.]so", named + needed)) - present
    assert absent - {"libcuda"} == {"libcudnn_adv"}

    # NVRTC needs no GPU, so the compiler's own tests can run there.
    shell(f"make -C {ROOT} BUILD={BUILD} {BUILD}/tests/unit/test_jit")
    libraries = re.findall(
        r"=> (\S+/lib(?:cmocka|undertest)\S+)", shell(f"ldd {BUILD}/tests/unit/test_jit")
    )
    shell(f"cp -L {' '.join(libraries)} {folder} && cp {BUILD}/tests/unit/test_jit {slim}/usr/bin")
    report = shell(shlex.join([*sandbox, "test_jit"]), stderr=subprocess.STDOUT)
    assert "PASSED" in report
    assert "SKIPPED" not in report
