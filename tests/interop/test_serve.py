import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from harness import DEVICE, PROGRAM, PYTHON_CLIENT, free_port, wait_until

import tensord

serve = partial(tensord.serve, program=PROGRAM, device=DEVICE)


def socket_of(url):
    return Path(url.removeprefix("unix:"))


def is_serving(url):
    try:
        return bool(tensord.connect(url, attempts=1).info())
    except tensord.TensordError:
        return False


def start_script(code, **options):
    """It finds the daemon on the PATH, and starts by printing its URL."""
    environment = {**os.environ, "PYTHONPATH": PYTHON_CLIENT, "PATH": Path(PROGRAM).parent}
    start = f"import tensord\ntd = tensord.serve(**{dict(options, device=DEVICE)})\nprint(td.url)\n"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = sys.executable, "-uc", start + code
    script = subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes)
    return script, script.stdout.readline().strip()


def test_it_is_private_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORD_EPHEMERAL", raising=False)
    for variable in "XDG_STATE_HOME", "TENSORD_STATE_DIR", "TENSORD_TENANTS":
        monkeypatch.setenv(variable, str(tmp_path / "shared"))
    monkeypatch.setenv("TENSORD_TOKEN", "another-daemons")
    with serve() as td, serve() as other:
        assert td.relu(td.put("x", [-1.0, 2.0])).tolist() == [0, 2]
        assert other.tensors() == []
        assert socket_of(td.url).parent.stat().st_mode & 0o777 == 0o700
    assert not socket_of(td.url).parent.exists()
    assert list(tmp_path.iterdir()) == []


def test_a_state_dir_outlasts_the_script(tmp_path):
    script, _ = start_script("td.put('w', [1, 2])", state_dir=str(tmp_path), durability="deferred")
    assert script.communicate() == ("", "")
    with serve(tmp_path) as td:
        assert td.get("w").tolist() == [1, 2]


def test_a_cell_can_be_run_again(tmp_path):
    with serve(tmp_path) as td:
        assert serve(tmp_path) is td
        with pytest.raises(tensord.TensordError, match="another daemon has it open"):
            serve(tmp_path, threads=1)
    with serve(tmp_path) as again:
        assert is_serving(again.url)


def test_it_ends_with_the_last_handle(tmp_path):
    td = serve(tmp_path)
    tensor = td.put("x", [1.0])
    del td
    gc.collect()
    assert tensor.numpy() == [1]
    del tensor
    gc.collect()
    with serve(tmp_path) as td:
        assert td.get("x") == [1]


def test_it_ends_with_a_script_that_is_killed():
    script, url = start_script("input()")
    assert is_serving(url)
    script.kill()
    script.communicate()
    wait_until(lambda: not socket_of(url).exists())
    socket_of(url).parent.rmdir()


def test_ctrl_c_spares_it():
    code = """
try:
    print()
    input()
except KeyboardInterrupt:
    import time
    time.sleep(0.5)
    print(td.relu([3.0]))"""
    script, _ = start_script(code)
    script.stdout.readline()
    os.killpg(script.pid, signal.SIGINT)
    script.wait()
    assert script.communicate() == ("[3.]\n", "")


def test_a_thread_a_fork_or_a_copy_does_not_take_it_along():
    made = []
    thread = threading.Thread(target=lambda: made.append(serve()))
    thread.start()
    thread.join()
    with made[0] as td:
        pickle.loads(pickle.dumps(td)).close()
        if (child := os.fork()) == 0:
            td.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert is_serving(td.url)


def test_an_optimizer_that_closes_at_exit_still_has_its_daemon(tmp_path):
    pytest.importorskip("torch")
    code = """
import torch, tensord.torch
w = torch.zeros(2, requires_grad=True)
optimizer = tensord.torch.SGD([w], lr=1, client=td, name="fit")
w.grad = torch.ones(2)
optimizer.step()"""
    script, _ = start_script(code, state_dir=str(tmp_path))
    assert script.communicate() == ("", "")
    with serve(tmp_path) as td:
        assert td.optimizer("fit").info()["step"] == 1


def test_a_port_serves_others_but_not_shared_memory():
    address = f"127.0.0.1:{free_port()}"
    with serve(listen=address, memory_limit="64M") as td:
        td.put("x", np.ones(2, "f4"))
        other = tensord.connect(f"http://{address}")
        assert other.get("x").tolist() == [1, 1]
        assert other.info()["memory"]["limit"] == 64 << 20
        assert "system_shared_memory" not in other.info()["extensions"]
    with serve() as td:
        assert "system_shared_memory" in td.info()["extensions"]


def test_its_complaints_are_logged(tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    with serve(model_repository=tmp_path):
        (warning,) = (record for record in caplog.records if record.levelno >= logging.WARNING)
    assert 'cannot load model "empty"' in warning.message


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"colour": "red"}, tensord.TensordError, 'unknown option "--colour'),
        ({"device": "cuda:99"}, tensord.TensordError, "did not start: no usable GPU"),
        ({"program": "false"}, tensord.TensordError, "exited with 1"),
        ({"program": "/absent"}, FileNotFoundError, "tensord-server"),
    ],
)
def test_a_failed_start_says_why(options, kind, words, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(kind, match=words):
        serve(**options)
    assert list(tmp_path.iterdir()) == []
