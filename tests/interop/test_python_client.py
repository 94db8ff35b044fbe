import operator
import os
import pickle
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import PYTHON_CLIENT, Daemon, free_port

import tensord

X = np.arange(-6, 6, dtype="f4").reshape(3, 4)


def test_ops_take_arrays_handles_and_numbers(td):
    assert td.squared_hinge_loss([0.5, -2.0], [1.0, -1.0]) == 0.125
    np.testing.assert_array_equal(td.relu(td.put("x", X)), X.clip(0))
    np.testing.assert_array_equal(td.digitize(X, [0.0, 2.0], side="right"), np.digitize(X, [0, 2]))
    np.testing.assert_array_equal(td.relu(X, store="y").numpy(), X.clip(0))
    assert "relu" in dir(td)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "i4", "i8", "u1", "?"])
@pytest.mark.parametrize("index", [..., np.s_[::-1, ::2], np.s_[:0], np.s_[1, 1]])
def test_arrays_come_back_as_they_went(td, dtype, index):
    array = np.abs(X).astype(dtype).T[index]
    back = td.put("a", array).numpy()
    assert (back.shape, back.dtype) == (array.shape, array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(back, array)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_and_views_go_in_by_their_bytes(td):
    for given in np.matrix(X), np.ma.array(X):
        np.testing.assert_array_equal(td.put("a", given).numpy(), X)
    td.request("PUT", "/v2/tensors/a?format=raw&shape=3,4", (X + 1).data)
    np.testing.assert_array_equal(td.get("a"), X + 1)
    assert td.full("a", np.array([2, 3])).shape == (2, 3)


def test_mistaken_arguments_are_named(td):
    with pytest.raises(TypeError, match="masks"):
        td.put("a", np.ma.array([1, 2], mask=[0, 1]))
    with pytest.raises(TypeError, match=r"from put\(\)"):
        td.adam("mistake", [X])
    with pytest.raises(TypeError, match='"params"'):
        td.adam("mistake", {"w": "w"})
    with pytest.raises(ValueError, match="Port"):
        tensord.connect("http://127.0.0.1:80x")


def test_pytorch_and_dlpack_arrays_go_in(td):
    torch = pytest.importorskip("torch")

    class OnlyDlpack:
        __dlpack__ = X.T.__dlpack__
        __dlpack_device__ = X.T.__dlpack_device__

    tensor = torch.tensor(X, requires_grad=True).T
    for given in tensor, OnlyDlpack():
        np.testing.assert_array_equal(td.put("a", given).numpy(), X.T)
    half = td.put("a", tensor.bfloat16())
    assert half.datatype == "BF16"
    np.testing.assert_array_equal(td.cast(half, datatype="FP32"), X.T)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_large_tensors_arrive_whole(daemon, shared_memory):
    array = np.random.default_rng(0).standard_normal(20_000_003, "f4")
    with tensord.connect(daemon.url, shared_memory=shared_memory) as td:
        np.testing.assert_array_equal(td.put("large", array).numpy(), array)
        np.testing.assert_array_equal(td.relu(array), array.clip(0))
        assert bool(td.request("GET", "/v2/systemsharedmemory/status")) == shared_memory
        td.tensor("large").delete()
    assert daemon.call("GET", "/v2/systemsharedmemory/status") == []


def test_tensors_are_listed_patched_moved_and_deleted(td):
    td.put_all({"a": X, "b": np.ones(2, "i8")}, "set/")
    td.tensor("set/b").patch(np.array([7]), 1)
    td.put("set/b", [0], if_absent=True)
    td.tensor("set/b").move("set/c d?")
    td.tensor("set/a").delete()
    td.full("set/e", (1, 2), 0.5)
    assert {k: v.tolist() for k, v in td.get_all("set/").items()} == {
        "c d?": [1, 7],
        "e": [[0.5] * 2],
    }


def test_an_optimizer_steps_and_hands_over_its_state(td):
    w = td.put("w", np.zeros(3, "f4"))
    optimizer = td.adam("o", [w], lr=0.5)
    result = optimizer.step({w: np.array([1, -2, 0], "f4")}, outputs=[w])
    assert (result.step, result.applied) == (1, True)
    np.testing.assert_allclose(result.params["w"], [-0.5, 0.5, 0], atol=1e-6)
    state = optimizer.state()
    optimizer.reset()
    optimizer.load_state(state)
    np.testing.assert_allclose(optimizer.state()["w.exp_avg"], [0.1, -0.2, 0], rtol=1e-6)
    with pytest.raises(TimeoutError, match="at step 1, not 2"):
        optimizer.wait(2, timeout=0.01)


def test_a_state_keeps_the_optimizers_own_step(td):
    optimizer = td.adam("turns", [td.full("first", 1), td.full("second", 1)])
    for name in "first", "second":
        optimizer.step({name: [1]})
    state = optimizer.state()
    optimizer.reset()
    optimizer.load_state(state)
    assert optimizer.info()["step"] == 2


def test_one_name_needs_no_list(td):
    lone = td.full("lone", 1)
    for params in "lone", lone, {"params": "lone"}:
        optimizer = td.sgd("alone", params, lr=1)
        assert optimizer.step({lone: [0]}, outputs="lone").params == {"lone": 0}
        optimizer.delete()
    assert td.squared_hinge_loss_grad([0.0], [1.0], outputs="loss") == 1


def test_a_program_trains_and_is_served(td):
    w = td.full("line", (1, 4))
    p = td.program()
    p.minimize(p.mse_loss(p.linear(p.input("x"), w), p.input("y")), td.adam("fit", [w], lr=0.05))
    y = X.sum(1, keepdims=True)
    assert p.run(x=X, y=y, repeat=500) < 1e-6
    p = td.program()
    p.output(twice=2 * p.linear(p.input("x", "f4", (-1, 4)), w))
    np.testing.assert_allclose(p.save("line")(X), 2 * y, atol=0.01)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
def test_values_combine_with_any_operand_on_either_side(td, operation):
    x, other = np.array([1, 2], "f4"), np.array([3, 10], "f4")
    for operand in other, other.tolist(), td.put("other", other):
        p = td.program()
        value = p.input("x")
        p.output(left=operation(value, operand), right=operation(operand, value))
        np.testing.assert_array_equal(list(p.run(x)), [operation(x, other), operation(other, x)])


def test_a_program_stores_a_resident_tensor_and_no_foreign_value(td):
    p = td.program()
    y = p.relu(p.input("x"))
    p.store(td.full("source", 1, 3), "copy")
    p.run(x=[7])
    assert td.get("copy") == 3
    p.output(source=y)
    with pytest.raises(ValueError, match="names two things"):
        p.run(x=[7])
    with pytest.raises(ValueError, match="another program"):
        td.program().store(y, "copy")


def test_errors_carry_the_daemons_sentence_and_code(td):
    with pytest.raises(tensord.TensordError, match="absent") as caught:
        td.get("absent")
    assert (caught.value.status, caught.value.code) == (404, "not_found")
    with pytest.raises(AttributeError, match="no op 'rellu'"):
        td.rellu(X)
    with pytest.raises(tensord.NoReplyError):
        tensord.connect(f"http://127.0.0.1:{free_port()}", attempts=1).info()


def test_silence_ends_in_a_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        td = tensord.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
        with pytest.raises(tensord.NoReplyError, match="silent"):
            td.info()


def test_threads_and_forked_children_share_a_client(td):
    optimizer = td.sgd("count", [td.full("count", 1)], lr=1)

    def add(_):
        for _ in range(25):
            optimizer.step({"count": [-1.0]})

    if not (child := os.fork()):
        try:
            add(0)
        finally:
            os._exit(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    os.waitpid(child, 0)
    assert pickle.loads(pickle.dumps(td)).get("count") == 125


def test_the_unix_socket_and_tls(tmp_path, certificate):
    cert, key = certificate
    path = tmp_path / "socket"
    with Daemon("--listen", f"unix:{path}", "--tls-cert", cert, "--tls-key", key) as daemon:
        tensord.connect(f"unix:{path}").put("x", X)
        url = f"https://{daemon.address}"
        np.testing.assert_array_equal(tensord.connect(url, ca_file=str(cert)).get("x"), X)
        with pytest.raises(tensord.NoReplyError, match="certificate"):
            tensord.connect(url, attempts=1).info()


def test_a_restart_is_reported_only_if_it_may_have_lost_something(tmp_path):
    port = free_port()
    with Daemon("--state-dir", tmp_path, port=port) as daemon:
        td = tensord.connect(daemon.url)
        td.put("kept", X)
    with Daemon("--state-dir", tmp_path, port=port) as daemon:
        np.testing.assert_array_equal(td.get("kept"), X)
        daemon.kill()
    with Daemon("--state-dir", tmp_path, "--durability", "deferred", port=port) as daemon:
        td.put("kept", X + 2)
        daemon.kill()
    with Daemon("--state-dir", tmp_path, port=port):
        with pytest.raises(tensord.EpochChangedError):
            td.put("kept", X + 1)
        np.testing.assert_array_equal(td.get("kept"), X)


def test_clearing_up_does_not_swallow_a_restart():
    port = free_port()
    with Daemon("--allow-shared-memory", port=port) as daemon:
        td = tensord.connect(daemon.url)
        td.put("large", np.ones(2 << 20, "f4"))
    with Daemon("--allow-shared-memory", port=port):
        td.close()
        with pytest.raises(tensord.EpochChangedError):
            td.info()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout(daemon, tmp_path, source):
    pytest.importorskip("flit_core")
    shutil.copytree(PYTHON_CLIENT, tmp_path / "repository/clients/python")
    pip = f"{sys.executable} -m pip --quiet"
    alone = "--no-deps --no-build-isolation --no-index"
    url = f"git+file://{tmp_path}/repository#subdirectory=clients/python"
    script = {
        "wheel": f"{pip} wheel {alone} repository/clients/python && "
        f"{pip} install {alone} -t site *.whl",
        "git": "(cd repository && git init -q && git add . && "
        "git -c user.name=test -c user.email=test@localhost commit -qm test) && "
        f"{pip} install {alone} -t site {url}",
    }[source]
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "repository")
    code = "import tensord; print(tensord.__file__, tensord.connect().relu([-1.0, 2.0]))"
    printed = daemon.run(sys.executable, "-c", code, cwd=tmp_path / "site")
    assert printed.split(maxsplit=1) == [f"{tmp_path}/site/tensord/__init__.py", "[0. 2.]\n"]
    assert (tmp_path / "site/tensord/py.typed").exists()
