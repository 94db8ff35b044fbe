"""KServe's REST client, unmodified."""

import asyncio

import pytest
from five_ops import CALLS, NAMES, assert_close

kserve = pytest.importorskip("kserve")
httpx = pytest.importorskip("httpx")


def ask(daemon, method, *arguments):
    async def call():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
        try:
            return await getattr(client, method)(daemon.url, *arguments)
        finally:
            await client.close()

    return asyncio.run(call())


def test_health(daemon):
    assert ask(daemon, "is_server_live")
    assert ask(daemon, "is_server_ready")
    assert ask(daemon, "is_model_ready", "digitize")
    assert not ask(daemon, "is_model_ready", "absent")


# This client writes NaN, which the digitize call holds, as null in JSON.
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("call", CALLS, ids=NAMES)
def test_the_five_ops(daemon, call, binary):
    model, arrays, parameters, expected = call
    inputs = [kserve.InferInput(name, list(x.shape), "FP32") for name, x in arrays.items()]
    for each in inputs:
        each.set_data_from_numpy(arrays[each.name], binary or model == "digitize")
    parameters = {**parameters, "binary_data_output": binary}
    reply = ask(daemon, "infer", kserve.InferRequest(model, inputs, parameters=parameters), model)
    for name, values in expected.items():
        assert_close(reply.get_output_by_name(name).as_numpy(), values)


def test_a_refusal_is_an_exception_with_its_cause(daemon):
    with pytest.raises(httpx.HTTPStatusError, match="y_true"):
        ask(daemon, "infer", {"inputs": {"y_pred": [1]}}, "squared_hinge_loss")
