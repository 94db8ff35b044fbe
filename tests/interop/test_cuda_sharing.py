"""PyTorch and CuPy working on the daemon's own memory, and the daemon on theirs."""

import array
import base64
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import pytest
from harness import DEVICE, Daemon, RefusedError

if DEVICE != "cuda":
    pytest.skip("needs TENSORD_TEST_DEVICE=cuda", allow_module_level=True)

cupy = pytest.importorskip("cupy")
torch = pytest.importorskip("torch")
runtime = cupy.cuda.runtime

COUNT = 1 << 20
REGION = "/v2/cudasharedmemory/region/gradient"
STEP = "/v2/optimizers/opt/step"
IN_REGION = {
    "shape": [COUNT],
    "parameters": {"shared_memory_region": "gradient", "shared_memory_byte_size": 4 * COUNT},
}

# Offers a block of ones, and waits to be killed.
OWNER = f"""
import base64, sys, cupy
cupy.cuda.set_allocator(None)
ones = cupy.ones({COUNT}, cupy.float32)
cupy.cuda.runtime.deviceSynchronize()
print(base64.b64encode(cupy.cuda.runtime.ipcGetMemHandle(ones.data.ptr)).decode(), flush=True)
sys.stdin.read()
"""


@pytest.fixture(params=["torch", "cupy"])
def view(request):
    """Makes the framework's FP32 array over device memory, with no copy."""

    def make(address, shape):
        interface = {
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": "<f4",
            "version": 2,
        }
        memory = SimpleNamespace(__cuda_array_interface__=interface)
        if request.param == "cupy":
            return cupy.asarray(memory)
        return torch.as_tensor(memory, device="cuda")

    return make


def define_optimizer(daemon):
    daemon.call("PUT", f"/v2/tensors/w?shape={COUNT}&fill=8")
    daemon.call("PUT", "/v2/tensors/b", [1, 2, 3])
    daemon.call("PUT", "/v2/optimizers/opt", {"params": ["b", "w"], "algorithm": "sgd", "lr": 0.5})


@pytest.fixture(autouse=True)
def optimizer(daemon):
    define_optimizer(daemon)
    yield
    daemon.call("POST", "/v2/cudasharedmemory/unregister")
    daemon.call("DELETE", "/v2/optimizers/opt")


@contextmanager
def exported(daemon, path):
    export = daemon.call("POST", f"{path}/export")
    address = runtime.ipcOpenMemHandle(base64.b64decode(export["raw_handle"]["b64"]))
    try:
        yield address, export
    finally:
        runtime.deviceSynchronize()
        runtime.ipcCloseMemHandle(address)
        daemon.call("DELETE", f"{path}/export")


@contextmanager
def own_block():
    address = runtime.malloc(4 * COUNT)
    try:
        yield address, base64.b64encode(runtime.ipcGetMemHandle(address)).decode()
    finally:
        runtime.free(address)


def register(daemon, handle, size=4 * COUNT):
    region = {"raw_handle": {"b64": handle}, "device_id": 0, "byte_size": size}
    daemon.call("POST", f"{REGION}/register", region)


def mean_of_w(daemon):
    daemon.call("PUT", f"/v2/tensors/zeros?shape={COUNT}&fill=0")
    request = {"inputs": {"y_pred": "w", "y_true": "zeros"}}
    return daemon.call("POST", "/v2/models/l1_loss/infer", request)["outputs"][0]["data"][0]


def test_training_on_exported_parameters_with_gradients_in_a_region(daemon, view):
    with exported(daemon, "/v2/optimizers/opt") as (base, export), own_block() as (address, handle):
        b, w = (view(base + each["offset"], each["shape"]) for each in export["tensors"])
        gradient = view(address, [COUNT])
        register(daemon, handle)
        for expected in (4, 2, 1):
            gradient[:] = w
            runtime.deviceSynchronize()
            daemon.call("POST", STEP, {"inputs": {"w": IN_REGION}})
            assert (w == expected).all()
        assert b.tolist() == [1, 2, 3]
        daemon.call("POST", f"{REGION}/unregister")
    assert mean_of_w(daemon) == 1


def test_a_gradient_written_into_an_exported_tensor(daemon, view):
    daemon.call("PUT", "/v2/tensors/g", [0, 0, 0])
    with exported(daemon, "/v2/tensors/g") as (base, export):
        view(base + export["offset"], [3])[:] = 2
        runtime.deviceSynchronize()
        reply = daemon.call("POST", STEP, {"inputs": {"b": "g"}, "outputs": ["b"]})
    assert reply["outputs"][0]["data"] == [0, 1, 2]
    daemon.call("DELETE", "/v2/tensors/g")


def test_publishing_copies_an_exported_tensor_at_once(daemon, view):
    daemon.call("PUT", "/v2/tensors/shown", [1, 2])
    daemon.call("PUT", "/v2/models/show", {"steps": [{"op": "relu", "inputs": {"x": "shown"}}]})
    with exported(daemon, "/v2/tensors/shown") as (base, export):
        daemon.call("POST", "/v2/models/show/versions")
        view(base + export["offset"], [2])[:] = 7
        runtime.deviceSynchronize()
        assert daemon.call("POST", "/v2/models/show/infer")["outputs"][0]["data"] == [1, 2]
    daemon.call("DELETE", "/v2/models/show")
    daemon.call("DELETE", "/v2/tensors/shown")


def test_an_exported_tensor_keeps_its_address(daemon, view):
    daemon.call("PUT", "/v2/tensors/x", [1, 1])
    daemon.call("PUT", "/v2/tensors/next", [5, 6])
    store = {"inputs": {"x": "x"}, "parameters": {"store.y": "x"}}
    writes = [
        ("PUT", "/v2/tensors/x", [-2, 3], [-2, 3]),
        ("POST", "/v2/models/relu/infer", store, [0, 3]),
        ("PATCH", "/v2/tensors/x?offset=4", bytes(4), [0, 0]),
        ("POST", "/v2/tensors/next/move", {"to": "x"}, [5, 6]),
    ]
    with exported(daemon, "/v2/tensors/x") as (base, export):
        x = view(base + export["offset"], [2])
        for *request, expected in writes:
            daemon.call(*request)
            assert x.tolist() == expected, request
        for request in [("DELETE", "/v2/tensors/x"), ("PUT", "/v2/tensors/x", [1])]:
            with pytest.raises(RefusedError, match="409"):
                daemon.call(*request)
    assert daemon.call("GET", "/v2/tensors/x")["data"] == [5, 6]


def replays(daemon):
    page = daemon.send("GET", "/metrics").decode()
    return int(re.search(r"^tensord_plan_replays_total\S+ (\d+)", page, re.MULTILINE)[1])


def expect_from_a_graph(daemon, x, expected):
    """The copy of x is a node of the graph that holds more of its memory than an address."""
    steps = [
        {"op": "scale", "inputs": {"x": "x"}, "outputs": {"y": "a"}, "parameters": {"factor": 2}},
        {"op": "relu", "inputs": {"x": "a"}, "outputs": {"y": "b"}},
        {"op": "mean", "inputs": {"x": "b"}, "outputs": {"y": "mean"}},
    ]
    before = replays(daemon)
    for _ in range(6):
        request = {"inputs": {"x": x}, "steps": steps, "outputs": ["mean", "x"]}
        mean, copy = daemon.call("POST", "/v2/run", request)["outputs"]
        assert mean["data"] == [2 * expected]
        assert set(copy["data"]) == {expected}
    assert replays(daemon) > before


def test_a_graph_follows_a_region_that_is_registered_again(daemon, view):
    small = {"shared_memory_region": "gradient", "shared_memory_byte_size": 64}
    for value in (1, 2, 3):
        with own_block() as (address, handle):
            view(address, [COUNT])[:] = value
            runtime.deviceSynchronize()
            register(daemon, handle)
            expect_from_a_graph(daemon, {"shape": [16], "parameters": small}, value)
            daemon.call("POST", f"{REGION}/unregister")


def test_a_graph_follows_a_tensor_into_and_out_of_an_export(daemon, view):
    daemon.call("PUT", "/v2/tensors/shared?shape=16&fill=7")
    expect_from_a_graph(daemon, "shared", 7)
    for value in (1, 2, 3):
        with exported(daemon, "/v2/tensors/shared") as (base, export):
            view(base + export["offset"], [16])[:] = value
            runtime.deviceSynchronize()
            expect_from_a_graph(daemon, "shared", value)
        expect_from_a_graph(daemon, "shared", value)
    daemon.call("DELETE", "/v2/tensors/shared")


def test_a_region_is_no_larger_than_its_block(daemon):
    with own_block() as (_, handle), pytest.raises(RefusedError, match="400"):
        register(daemon, handle, 1 << 30)


def step_while(daemon, disturb):
    """Steps with a region of ones from four clients. Each step applies whole or is refused."""

    def step(_):
        with suppress(RefusedError):
            return daemon.call("POST", STEP, {"inputs": {"w": IN_REGION}})["parameters"]["applied"]
        return False

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(step, range(400))
        assert next(results)
        disturb()
        steps = 1 + sum(results)
    assert daemon.call("GET", "/v2/health/ready")["ready"]
    assert mean_of_w(daemon) == pytest.approx(abs(8 - steps / 2))


def test_a_region_is_unregistered_in_use(daemon):
    with own_block() as (address, handle):
        ones = cupy.ones(COUNT, cupy.float32)
        runtime.memcpy(address, ones.data.ptr, ones.nbytes, runtime.memcpyDeviceToDevice)
        runtime.deviceSynchronize()
        register(daemon, handle)
        step_while(daemon, lambda: daemon.call("POST", f"{REGION}/unregister"))


def test_a_regions_owner_is_killed(daemon):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], text=True, **pipes) as owner:
        register(daemon, owner.stdout.readline().strip())
        step_while(daemon, owner.kill)
    assert owner.returncode == -signal.SIGKILL
    request = {"inputs": {"x": IN_REGION}, "parameters": {"store.y": "copy"}}
    with suppress(RefusedError):
        daemon.call("POST", "/v2/models/relu/infer", request)
    assert daemon.call("GET", "/v2/health/ready")["ready"]


def values_of(daemon, name):
    return set(array.array("f", daemon.send("GET", f"/v2/tensors/{name}?format=raw")))


def test_a_crash_keeps_what_a_synced_step_read_from_other_processes(tmp_path, view):
    options = "--state-dir", tmp_path, "--allow-shared-memory"
    with Daemon(*options) as first, own_block() as (address, handle):
        define_optimizer(first)
        # Beside this, the log stays too short for a checkpoint.
        first.call("PUT", f"/v2/tensors/ballast?shape={16 * COUNT}&fill=0")
        export = first.call("POST", "/v2/optimizers/opt/export")
        base = runtime.ipcOpenMemHandle(base64.b64decode(export["raw_handle"]["b64"]))
        b, w = (view(base + each["offset"], each["shape"]) for each in export["tensors"])
        gradient = view(address, [COUNT])
        register(first, handle)
        for written, slope in (100, 2), (50, 4):
            w[:], gradient[:] = written, slope
            runtime.deviceSynchronize()
            first.call("POST", STEP, {"inputs": {"w": IN_REGION}})
        off_by_one = {"shared_memory_region": "gradient", "shared_memory_byte_size": 12}
        b_gradient = {"shape": [3], "parameters": {**off_by_one, "shared_memory_offset": 4}}
        b[:] = 7
        runtime.deviceSynchronize()
        first.call("POST", STEP, {"inputs": {"b": b_gradient}})
        w[:] = -1  # deferred, and no checkpoint follows
        runtime.deviceSynchronize()
        runtime.ipcCloseMemHandle(base)
        first.kill()
    with Daemon(*options) as second:
        assert (values_of(second, "w"), values_of(second, "b")) == ({48}, {5})
        assert second.call("GET", "/v2/optimizers/opt")["step"] == 3


def test_the_exports_of_a_session_end_with_it(daemon, td):
    session = daemon.call("POST", "/v2/sessions")["id"]
    member = partial(td.request, headers={"Tensord-Session": session})
    used = daemon.call("GET", "/v2")["memory"]["used"]
    daemon.call("PUT", "/v2/tensors/outside", [1])
    for name in "own", "alone":
        member("PUT", f"/v2/tensors/{name}", [2])
    member("PUT", "/v2/optimizers/own", {"params": ["own", "outside"]})
    member("POST", "/v2/optimizers/own/export")
    member("POST", "/v2/tensors/alone/export")
    daemon.call("DELETE", f"/v2/sessions/{session}")
    daemon.call("DELETE", "/v2/tensors/outside")
    assert daemon.call("GET", "/v2")["memory"]["used"] == used
