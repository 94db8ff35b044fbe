"""What the Python client makes without a name lasts as long as it does, and no longer."""

import gc
import os
import pickle
import re
import signal
import sys
import time

import numpy as np
import pytest
from client_process import HOLDER, PAST_TTL, TTL, client_process, held, next_line
from harness import Daemon, wait_until

import tensord
from tensord import SessionEndedError, _transfers
from tensord._transport import Transport

NOTHING = 0, 0, 0
X = np.arange(3, dtype="f4")


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--allow-shared-memory", "--idle-timeout", "1") as started:
        yield started


@pytest.fixture(autouse=True)
def leaves_nothing(daemon):
    yield
    assert held(daemon) == NOTHING
    assert daemon.call("GET", "/v2/usage")["used"] == 0


def owned(td, kind):
    return {each["name"] for each in td.usage()[kind] if "session" in each}


def end_session(td):
    [session] = td.usage()["sessions"]
    td.request("DELETE", f"/v2/sessions/{session['id']}")


def test_only_what_has_no_name_is_the_sessions(td):
    named = [td.put("n/a", X), td.put(name="n/b", array=X), td.full("n/c", 3, 2)]
    kept = td.adam("kept", named[0])
    assert td.usage()["sessions"] == []
    tensors = [td.put(X), td.put(array=X), td.full(3), td.full((1, 2), 7, "i8"), td.full(shape=2)]
    optimizers = [td.adam([tensors[0]]), td.adamw(named[1], lr=1), td.sgd(params=tensors[1:3])]
    td.relu(tensors[0], store="n/d")
    td.put(X).move("n/e")
    td.put(tensors[0], X + 1)
    assert [tensors[0].numpy().tolist(), tensors[3].numpy().tolist()] == [[1, 2, 3], [[7, 7]]]
    assert owned(td, "tensors") == {each.name for each in tensors}
    assert owned(td, "optimizers") == {each.name for each in optimizers}
    td.close()
    assert [each["name"] for each in td.optimizers()] == ["kept"]
    with pytest.raises(tensord.TensordError, match="held"):
        td.delete_all("n/")
    with pytest.raises(tensord.TensordError, match="prefix"):
        td.delete_all("")
    kept.delete()
    assert td.delete_all("n/") == 5


def test_a_name_alone_is_a_mistake(td):
    for call in td.put, td.full, td.adam:
        with pytest.raises(TypeError):
            call("w")
    with pytest.raises(TypeError, match="with or without a name"):
        td.adam(["w"], 0.1)


def test_the_label_names_the_script_and_the_process(daemon, td, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/some/where/tr\nain" + "é" * 300])
    with tensord.connect(daemon.url, session_label="mine") as labelled:
        for client in td, labelled:
            client.put(X)
        own, given = (each["label"] for each in td.usage()["sessions"])
    assert re.fullmatch(rf"trainé+, pid {os.getpid()} on .*", own)
    assert given == "mine"
    td.close()


def test_a_client_that_is_killed_leaves_nothing(daemon):
    with client_process(daemon, HOLDER) as process:
        assert process.stdout.readline() == "0.0\n"
        assert held(daemon) == (1, 1, 1)
        process.kill()
        wait_until(lambda: held(daemon) == NOTHING, 10)


def test_a_client_that_is_stopped_loses_nothing(daemon):
    with client_process(daemon, HOLDER) as process:
        assert process.stdout.readline() == "0.0\n"
        process.send_signal(signal.SIGSTOP)
        time.sleep(2 + PAST_TTL)
        process.send_signal(signal.SIGCONT)
        assert next_line(process) == "-1.0\n"
    wait_until(lambda: held(daemon) == NOTHING, 10)


def test_a_forked_child_does_not_keep_the_session_alive(daemon):
    code = "w = td.put([1.0])\nif not os.fork(): print(w.numpy(), flush=True)\ntime.sleep(60)"
    with client_process(daemon, code) as process:
        assert process.stdout.readline() == "[1.]\n"
        process.kill()
        wait_until(lambda: held(daemon) == NOTHING, 10)
        process.wait()
        os.killpg(process.pid, 0)  # the child is still there


def test_a_forked_child_ends_only_a_session_of_its_own(daemon):
    code = """
w = td.put([1.0])
for ending in td.close, gc.collect:
    if not os.fork():
        td.put([2.0])
        ending()
        sys.exit()
    os.wait()
print(w.numpy(), len(td.tensors()))
"""
    with client_process(daemon, "import gc" + code) as process:
        assert process.communicate()[0] == "[1.] 1\n"


def test_a_pickled_client_has_a_session_of_its_own(td):
    w = td.put(X)
    copied = pickle.loads(pickle.dumps(w))
    copied.client.put(copied, X + 1)
    own = copied.client.put(X)
    copied.client.close()
    assert w.numpy().tolist() == [1, 2, 3]
    td.close()
    for gone in copied, own:
        with pytest.raises(SessionEndedError):
            gone.numpy()


def test_a_client_that_is_dropped_ends_its_session(daemon):
    w = tensord.connect(daemon.url).put(X)
    gc.collect()
    assert w.numpy().tolist() == [0, 1, 2]
    del w
    gc.collect()
    wait_until(lambda: held(daemon) == NOTHING, 10)


@pytest.mark.parametrize("end", [end_session, tensord.Client.close])
def test_an_ended_session_is_named_as_the_cause_and_replaced(td, end):
    w, deleted = td.put(X), td.put(X)
    optimizer = td.adam([w])
    deleted.delete()
    with pytest.raises(tensord.TensordError, match="no tensor") as caught:
        deleted.numpy()
    assert not isinstance(caught.value, SessionEndedError)
    end(td)
    p = td.program()
    p.output(y=p.relu(p.input("x")))
    uses = [w.numpy, lambda: td.relu(w), lambda: p.run(x=w), lambda: optimizer.step({w: X})]
    uses += [lambda: td.put(w, X), lambda: td.adam([w]), lambda: td.relu(X, store=w)]
    for use in uses:
        with pytest.raises(SessionEndedError, match="it was closed"):
            use()
    assert td.put(X).numpy().tolist() == [0, 1, 2]
    assert len(td.tensors()) == 1
    td.close()


@pytest.mark.parametrize("size", [3, 1 << 20])
def test_a_store_brings_back_no_tensor_that_nobody_owns(td, size):
    w, x = td.put(X), np.ones(size, "f4")
    alone, mixed = td.program(), td.program()
    for p in alone, mixed:
        p.store(p.relu(p.input("x")), w)
    mixed.store(mixed.input("x"), "named")
    mixed.run(x)
    assert (len(td.tensors()), owned(td, "tensors")) == (2, {w.name})
    for write in lambda: td.relu(x, store=w), lambda: alone.run(x):
        w.delete()
        write()
        assert owned(td, "tensors") == {w.name}
    w.delete()
    with pytest.raises(tensord.TensordError, match="no tensor"):
        mixed.run(x)
    with pytest.raises(ValueError, match="would outlast"):
        alone.save("saved")
    td.close()
    for p in alone, mixed:
        with pytest.raises(SessionEndedError):
            p.run(x)
    td.tensor("named").delete()


def test_an_error_that_is_hidden_keeps_no_client_alive(daemon):
    def work():
        client = tensord.connect(daemon.url)
        client.put(client.put(X), X, if_absent=True)

    gc.disable()
    try:
        work()
        wait_until(lambda: held(daemon) == NOTHING, 10)
    finally:
        gc.enable()


@pytest.mark.parametrize("shared_memory", [False, True])
def test_a_staged_upload_ends_with_the_right_owner(daemon, monkeypatch, shared_memory):
    monkeypatch.setattr(_transfers, "SMALLEST_STRIPED", 1 << 20)
    array = np.arange(2 << 20, dtype="f4")
    with tensord.connect(daemon.url, shared_memory=shared_memory) as td:
        td.put("large", array)
        end_session(td)
        unnamed = td.put(array)
        np.testing.assert_array_equal(unnamed.numpy(), array)
        assert (len(td.tensors()), owned(td, "tensors")) == (2, {unnamed.name})
    assert td.delete_all("large") == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), tensord.NoReplyError("lost", "no_reply")])
def test_an_upload_that_is_cut_off_leaves_nothing(daemon, monkeypatch, error):
    def failing(transport, request, send=Transport._send):
        if request.head.startswith(b"PATCH"):
            assert len(owned(td, "tensors")) == 1
            raise error
        return send(transport, request)

    monkeypatch.setattr(_transfers, "SMALLEST_STRIPED", 1)
    monkeypatch.setattr(Transport, "_send", failing)
    with tensord.connect(daemon.url, session_ttl=TTL) as td:
        with pytest.raises(type(error)):
            td.put("large", X)
        wait_until(lambda: td.tensors() == [], 10)


def test_a_session_outlasts_a_crash_and_not_a_restart_without_state(tmp_path):
    with Daemon("--state-dir", tmp_path) as first:
        td = tensord.connect(first.url, session_ttl=2 * TTL)
        w = td.put(X)
        first.kill()
    with Daemon("--state-dir", tmp_path, port=first.port):
        time.sleep(TTL + PAST_TTL)
        assert w.numpy().tolist() == [0, 1, 2]
    with Daemon("--ephemeral", port=first.port), td:
        time.sleep(TTL)  # a renewal must not swallow the restart
        with pytest.raises(tensord.EpochChangedError):
            w.numpy()
        with pytest.raises(SessionEndedError, match="restart"):
            w.numpy()
        assert td.put(X).numpy().tolist() == [0, 1, 2]


def test_a_script_with_no_names_starts_afresh_each_time(daemon):
    script = """
import tensord

td = tensord.connect()
w = td.full(3)
adam = td.adam([w], lr=0.1)
for _ in range(20):
    loss, slope = td.squared_hinge_loss_grad(w, [1, -1, 1])
    adam.step({w: slope})
assert (loss, adam.info()["step"]) == (0, 20)
"""
    for _ in range(2):
        daemon.run(sys.executable, "-c", script)
