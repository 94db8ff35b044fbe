import json
import os
import pty
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import Daemon, free_port

import tensord

X = np.linspace(-3, 3, 12, dtype="f4").reshape(3, 4)


@pytest.fixture
def ctl(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", X)
    return lambda line, **options: daemon.run("tensorctl", *line.split(), **options)


def test_a_call_on_a_file_and_a_resident_tensor(ctl):
    ctl("put edges -", input="[-1, 0, 1]")
    ctl("call digitize x=data.npy boundaries=@edges side=right -o bins.npy")
    np.testing.assert_array_equal(np.load("bins.npy"), np.digitize(X, [-1, 0, 1]))


def test_tensors_go_in_and_out_in_each_format(ctl):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file({"f.a": X, "f.b": np.arange(3)}, "in.safetensors")
    ctl("put in.safetensors")
    for file in "a.npy", "a.json":
        ctl(f"get f.a -o {file}")
        ctl(f"put f.{file} {file}")
    ctl("mv f.b f.c")
    ctl("rm f.a")
    ctl("get --prefix f. -o out.safetensors")
    saved = {k: v.tolist() for k, v in safetensors.load_file("out.safetensors").items()}
    assert saved == {"a.npy": X.tolist(), "a.json": X.tolist(), "c": [0, 1, 2]}
    assert "INT64" in ctl("ls f.c")
    assert json.loads(ctl("ls f.c --json"))["tensors"][0]["shape"] == [3]


@pytest.mark.parametrize("prefix", ["m/", 'é"'])
def test_a_prefix_comes_off_as_it_went_on(ctl, prefix):
    safetensors = pytest.importorskip("safetensors.numpy")
    model = {"layer.weight": X, f"{prefix}bias": np.arange(3), "empty": np.zeros(0, "u1")}
    safetensors.save_file(model, "in.safetensors", {"format": "pt"})
    ctl(f"put in.safetensors --prefix {prefix}")
    assert f"{prefix}layer.weight" in ctl("ls")
    ctl(f"get --prefix {prefix} -o out.safetensors")
    np.testing.assert_equal(safetensors.load_file("out.safetensors"), model)
    with safetensors.safe_open("out.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}
    ctl(f"put {prefix}__metadata__ data.npy")
    assert "reserves" in ctl(f"get --prefix {prefix} -o out.safetensors", status=2)


def test_a_safetensors_file_is_held_to_the_stated_type(ctl):
    ctl("put x data.npy")
    ctl("get x -o x.safetensors")
    ctl("put x x.safetensors --datatype FP32")
    assert "holds FP32" in ctl("put x x.safetensors --datatype FP16", status=2)
    assert "--shape" in ctl("put x x.safetensors --shape 12", status=2)


def test_an_optimizer_and_a_program(ctl, daemon, tmp_path):
    ctl("put w -", input="[0, 0]")
    ctl("optimizer create o params=w lr=0.5")
    ctl("optimizer step o w=[1,-1]")
    assert daemon.call("GET", "/v2/optimizers/o")["step"] == 1
    for command in "save o state.safetensors", "reset o", "load o state.safetensors", "wait o 1":
        ctl(f"optimizer {command}")
    assert json.loads(ctl("optimizer show o --json"))["step"] == 1
    (tmp_path / "p.json").write_text('{"steps": [{"op": "relu", "inputs": {"x": "x"}}]}')
    ctl("run p.json x=data.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X.clip(0))


def test_a_number_is_an_input_where_one_has_that_name(ctl):
    ctl("put scalar -", input="0")
    ctl("optimizer create plain params=scalar algorithm=sgd")
    ctl("optimizer step plain scalar=0.5 lr=2 outputs=scalar -o y.npy")
    assert np.load("y.npy") == -1
    Path("p.json").write_text('{"steps": [{"op": "relu", "inputs": {"x": "x"}}]}')
    ctl("run p.json x=3 -o y.npy")
    assert np.load("y.npy") == 3


def test_a_step_whose_result_could_not_be_written_is_not_sent(ctl, daemon):
    ctl("put once -", input="[0]")
    ctl("optimizer create once params=once")
    for ending in "-o w.npy", "outputs=once,once -o w.npy", "outputs=once -o absent/w.npy":
        ctl(f"optimizer step once once=[1] {ending}", status=2)
    assert daemon.call("GET", "/v2/optimizers/once")["step"] == 0


def test_a_failure_leaves_the_output_file_as_it_was(ctl):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))

    (kept := Path("kept.safetensors")).write_text("good")
    ctl("put x data.npy")
    assert "too large" in ctl(f"get x -o {kept}", status=2, preexec_fn=limit_files)
    assert "typo" in ctl(f"get --prefix typo -o {kept}", status=1)
    assert "carried out" in ctl(f"call relu x=@x store.y=y -o {kept}", status=2)
    assert kept.read_text() == "good"
    assert sorted(file.name for file in Path().iterdir()) == ["data.npy", kept.name]


def test_an_output_keeps_its_links_and_mode(ctl):
    (private := Path("private.raw")).touch(0o600)
    Path("link.raw").symlink_to(private)
    ctl("put x data.npy")
    ctl("get x -o link.raw")
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (X.tobytes(), 0o600)
    ctl("put x link.raw --shape 4,3")
    assert json.loads(ctl("get x --json -o /dev/stdout"))["shape"] == [4, 3]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("optimizer flush o w=@w", "takes none"),
        ("get x --prefix p -o x.safetensors", "--prefix"),
        ("put data.npy --format npy", "safetensors"),
        ("put x data.npy --ttl 0", "--ttl"),
        ("get x -o a.npy -o b.npy", "twice"),
        ("ls --timeout 0", "--timeout"),
        ("ls --json=false", "no value"),
        ("call relu x=[1] x=[2]", "twice"),
        ("optimizer set o lr=1 lr=2", "twice"),
    ],
)
def test_no_argument_is_ignored(ctl, line, named):
    assert named in ctl(line, status=2)


def test_a_wait_may_outlast_the_timeout(ctl):
    ctl("put idle -", input="[0]")
    ctl("optimizer create idle params=idle")
    assert "time is up" in ctl("--timeout 1 optimizer wait idle 1 3", status=1)


def test_status_and_ops(ctl, daemon):
    assert daemon.call("GET", "/v2")["device"] in ctl("status")
    assert "trpo_loss" in ctl("ops")
    assert "boundaries" in ctl("ops digitize")


def test_exit_codes_tell_failures_apart(ctl):
    assert "absent" in ctl("get absent", status=1)
    assert "missing.npy" in ctl("put x missing.npy", status=2)
    assert "frobnicate" in ctl("frobnicate", status=2)
    ctl(f"status --url http://127.0.0.1:{free_port()}", status=3)
    assert "port 80" not in ctl("status --url unix:absent", status=3)
    assert "Usage" in ctl("call --help")


def test_a_long_transfer_is_striped_and_draws_a_bar_on_a_terminal(ctl, daemon):
    array = np.random.default_rng(0).integers(0, 256, 400 << 20, "u1")
    np.save("large.npy", array)
    screen, terminal = pty.openpty()
    command = ["tensorctl", "put", "large", "large.npy"]
    subprocess.run(command, env=daemon.environment(), stderr=terminal, check=True)
    os.write(terminal, b"end")
    assert b"%" in os.read(screen, 1 << 16)
    assert ctl("get large -o back.npy") == ""
    assert np.array_equal(np.load("back.npy"), array)
    ctl("rm large")


def test_a_token_opens_a_tenant_over_tls_and_the_socket(ctl, tmp_path, certificate, monkeypatch):
    made = json.loads(ctl("token team --json"))
    (tmp_path / "tenants.json").write_text(json.dumps({"tenants": [made["entry"]]}))
    cert, key = certificate
    options = f"--tenants tenants.json --tls-cert {cert} --tls-key {key} --state-dir state"
    with Daemon(*options.split(), "--listen", f"unix:{tmp_path}/socket") as guarded:
        tls = f"--url https://{guarded.address} --ca-file {cert}"
        assert "unauthorized" in ctl(f"ls {tls}", status=1)
        monkeypatch.setenv("TENSORD_TOKEN", made["token"])
        ctl(f"put secret data.npy {tls}")
        ctl(f"checkpoint {tls}")
        assert "secret" in ctl(f"ls --url unix:{tmp_path}/socket")
    assert made["token"] not in guarded.last_log


def test_usage_shows_who_holds_what_and_it_can_be_cleared(daemon, ctl):
    with tensord.connect(daemon.url, session_label="100%s mine") as td:
        w = td.full(256)
        td.put_all({"a": X, "b": X}, "old&/")
        [session] = json.loads(ctl("usage --json"))["sessions"]
        shown = ctl("usage")
        assert re.search(rf"tensor +{w.name} +1.0 KiB .* {session['id']}\n", shown)
        assert re.search(rf"\n{session['id']} +1.0 KiB .* connected +100%s mine\n", shown)
        ctl(f"session rm {session['id']}")
        assert w.name not in ctl("usage")
        assert "no session" in ctl(f"session rm {session['id']}", status=1)
    for line in "rm", "rm old&/a --prefix old":
        assert "either" in ctl(line, status=2)
    assert "prefix" in ctl("rm --prefix=", status=1)
    assert ctl("rm --prefix old&/") == "deleted 2\n"
    assert "old&/" not in ctl("ls")
