"""NVIDIA's Python client, unmodified."""

import asyncio
import os

import numpy as np
import pytest
from five_ops import CALLS, NAMES, assert_close
from harness import DEVICE

http = pytest.importorskip("tritonclient.http")
aio = pytest.importorskip("tritonclient.http.aio")
utils = pytest.importorskip("tritonclient.utils")

each_op = pytest.mark.parametrize("call", CALLS, ids=NAMES)
each_encoding = pytest.mark.parametrize(
    ("binary", "compression"), [(False, None), (True, None), (False, "deflate"), (True, "gzip")]
)


@pytest.fixture
def client(daemon):
    with http.InferenceServerClient(daemon.address, concurrency=4) as opened:
        yield opened


@pytest.fixture(params=["sync", "aio"])
def ask(request, daemon, client):
    """Calls a method by name, on each of the two clients."""

    async def ask_aio(method, *arguments, **options):
        async with aio.InferenceServerClient(daemon.address) as opened:
            return await getattr(opened, method)(*arguments, **options)

    def call(method, *arguments, **options):
        if request.param == "aio":
            return asyncio.run(ask_aio(method, *arguments, **options))
        return getattr(client, method)(*arguments, **options)

    return call


def described(name, array):
    return http.InferInput(name, array.shape, utils.np_to_triton_dtype(array.dtype))


def inline(arrays, binary=True):
    return [described(name, x).set_data_from_numpy(x, binary) for name, x in arrays.items()]


@each_op
@each_encoding
def test_the_five_ops(ask, call, binary, compression):
    model, inputs, parameters, expected = call
    result = ask(
        "infer",
        model,
        inline(inputs, binary),
        outputs=[http.InferRequestedOutput(name, binary) for name in expected],
        parameters=parameters,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    for name, values in expected.items():
        assert_close(result.as_numpy(name), values)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "x",
    [np.float16([0.1, 65504]), np.float64([[np.nan, -np.inf]]), np.zeros((0, 3), np.float32)],
    ids=["fp16", "non-finite", "empty"],
)
def test_odd_tensors_come_back_the_same(client, x, binary):
    outputs = [http.InferRequestedOutput("y", binary)]
    result = client.infer("soft_exponential", inline({"x": x}, binary), outputs=outputs)
    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_requests_side_by_side(client):
    xs = [np.full(1000, i, np.float32) for i in range(16)]
    pending = [
        client.async_infer("relu", inline({"x": x}), request_id=str(i), priority=1, timeout=10**7)
        for i, x in enumerate(xs)
    ]
    for i, request in enumerate(pending):
        result = request.get_result()
        assert result.get_response()["id"] == str(i)
        assert_close(result.as_numpy("y"), xs[i])


def test_health_and_metadata(ask):
    assert ask("is_server_live")
    assert ask("is_server_ready")
    assert ask("is_model_ready", "digitize", "1")
    assert not ask("is_model_ready", "absent")
    assert ask("get_server_metadata")["name"] == "tensord"
    assert ask("get_model_metadata", "relu")["inputs"][0]["name"] == "x"
    assert ask("get_model_config", "relu")["max_batch_size"] == 0
    assert set(NAMES) <= {model["name"] for model in ask("get_model_repository_index")}
    assert ask("get_inference_statistics", "relu")["model_stats"][0]["name"] == "relu"


def test_a_refusal_is_an_exception_with_its_cause(ask):
    with pytest.raises(utils.InferenceServerException, match="y_true"):
        ask("infer", "squared_hinge_loss", inline({"y_pred": np.float32([1])}))


def test_training_through_parameters(daemon, client):
    daemon.call("PUT", "/v2/tensors/w", [0, 0])
    daemon.call("PUT", "/v2/optimizers/opt", {"params": ["w"], "lr": 0.1})
    bindings = {"input.y_pred": "w", "store.grad_y_pred": "g"}
    labels = inline({"y_true": np.float32([1, -1])})
    assert (
        client.infer("squared_hinge_loss_grad", labels, parameters=bindings).as_numpy("loss") == 1
    )
    result = client.infer(
        "optimizer_step",
        [],
        outputs=[http.InferRequestedOutput("w")],
        parameters={"optimizer": "opt", "input.w": "g", "expected_step": 0},
    )
    assert_close(result.as_numpy("w"), [0.1, -0.1])


def call_through_region(ask, call, region, memory):
    """Lays inputs and then outputs out in the region, whose module is `memory`."""
    model, inputs, parameters, expected = call
    results = {
        name: np.asarray(x, np.int64 if model == "digitize" else np.float32)
        for name, x in expected.items()
    }
    ports = [described(name, x) for name, x in inputs.items()]
    ports += [http.InferRequestedOutput(name) for name in results]
    arrays = [*inputs.values(), *results.values()]
    offsets = np.cumsum([0] + [x.nbytes for x in arrays]).tolist()
    for port, array, offset in zip(ports, arrays, offsets, strict=False):
        port.set_shared_memory("region", array.nbytes, offset)
    memory.set_shared_memory_region(region, list(inputs.values()))
    count = len(inputs)
    ask("infer", model, ports[:count], outputs=ports[count:], parameters=parameters)
    contents = memory.get_contents_as_numpy(region, np.uint8, [offsets[-1]]).tobytes()
    for x, offset in zip(results.values(), offsets[count:], strict=False):
        assert_close(np.frombuffer(contents, x.dtype, x.size, offset).reshape(x.shape), x)


@each_op
def test_system_shared_memory(ask, call):
    memory = pytest.importorskip("tritonclient.utils.shared_memory")
    key = f"/tensord-test-{os.getpid()}"
    region = memory.create_shared_memory_region("region", key, 65536)
    try:
        ask("register_system_shared_memory", "region", key, 65536)
        assert ask("get_system_shared_memory_status")[0]["key"] == key
        call_through_region(ask, call, region, memory)
    finally:
        ask("unregister_system_shared_memory")
        memory.destroy_shared_memory_region(region)


@each_op
@pytest.mark.skipif(DEVICE != "cuda", reason="needs TENSORD_TEST_DEVICE=cuda")
def test_cuda_shared_memory(ask, call):
    from tritonclient.utils import cuda_shared_memory as memory

    region = memory.create_shared_memory_region("region", 65536, 0)
    try:
        ask("register_cuda_shared_memory", "region", memory.get_raw_handle(region), 0, 65536)
        assert ask("get_cuda_shared_memory_status")[0]["byte_size"] == 65536
        call_through_region(ask, call, region, memory)
    finally:
        ask("unregister_cuda_shared_memory")
        memory.destroy_shared_memory_region(region)
