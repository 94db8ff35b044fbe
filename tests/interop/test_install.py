import json
import os
import re
import signal
import subprocess

import pytest
from harness import BUILD, ROOT, Daemon, can_unshare, free_port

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


@pytest.mark.skipif(not can_unshare(), reason="bubblewrap cannot run here")
def test_the_images_root_serves_read_only_as_pid_1_without_privileges(tmp_path):
    root, state = tmp_path / "root", tmp_path / "state"
    shell(f"{ROOT}/deploy/container/root slim {root} BUILD={BUILD}")
    assert int(shell(f"du -sb {root}").split()[0]) < 150e6
    state.mkdir()

    dockerfile = (ROOT / "Dockerfile").read_text()
    settings = dict(re.findall(r"^ENV (\w+)=(.*)", dockerfile, re.M))
    probes = settings["TENSORD_METRICS_LISTEN"] = f"127.0.0.1:{free_port()}"
    variables = " ".join(f"--setenv {key} {value}" for key, value in settings.items())
    sandbox = f"""bwrap --ro-bind {root} / --bind {state} /var/lib/tensord --proc /proc --dev /dev
        --unshare-user --uid 10001 --gid 10001 --unshare-pid --as-pid-1 --die-with-parent
        --clearenv {variables}""".split()
    health = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", dockerfile, re.M)[1])

    for inputs in {"x": [[1, 2]], "weight": [[3, 4]]}, {"x": "y", "weight": [[2]]}:
        with Daemon("--log-format", "json", program=[*sandbox, "tensord"]) as daemon:
            daemon.run(*sandbox, *health[:-1], f"http://{probes}")
            request = {"inputs": inputs, "outputs": ["y"], "parameters": {"store.y": "y"}}
            reply = daemon.call("POST", "/v2/models/linear/infer", request)
            os.kill(int(shell(f"pgrep -P {daemon.process.pid}")), signal.SIGTERM)
            daemon.process.wait(30)
    assert reply["outputs"][0]["data"] == [22]
    assert all(json.loads(line)["message"] for line in daemon.last_log.splitlines())
