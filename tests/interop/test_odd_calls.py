"""Every op on random shapes, types and parameters, most of which it must refuse.

TENSORD_TEST_CALLS sets how many there are for each op.
"""

import json
import math
import os
import random
from contextlib import closing
from http.client import HTTPConnection

CALLS = int(os.environ.get("TENSORD_TEST_CALLS", "40"))
DATATYPES = ["FP32", "FP32", "FP32", "FP16", "BF16", "FP64", "INT64", "UINT8", "UINT64", "BOOL"]


def draw_shape(rng):
    return [rng.choice([0, 1, 1, 2, 2, 2, 3]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 8]))]


def draw_input(rng, port, datatype, shape):
    if port["kind"] == "index":
        datatype = "INT64"
    if rng.random() < 0.1:
        datatype = rng.choice(DATATYPES)
    if "rank" in port:
        shape = [*shape, 2, 2][: port["rank"]]
    shape = rng.choice([shape, shape, shape, shape[-1:], [1] * len(shape), draw_shape(rng)])
    data = [rng.randint(0, 1) for _ in range(math.prod(shape))]
    return {"name": port["name"], "datatype": datatype, "shape": shape, "data": data}


def draw_parameter(rng, parameter, shape):
    dims = rng.sample(range(len(shape)), rng.choice([len(shape), rng.randint(0, len(shape))]))
    return rng.choice(
        {
            "real": [0, 1, 3, -2, 0.5, 1e300],
            "integer": [0, 0, 1, 1, -1, 2, -8, 2**53 - 1],
            "flag": [True, False],
            "choice": parameter.get("choices"),
            "datatype": DATATYPES,
            "shape": [shape, shape[-1:], [-1], [2, *shape], draw_shape(rng)],
            "dimensions": [dims, dims, 0, -1, 7],
            "pair": [1, 1, 1, 2, 2, [1, 2], [2, 1], 0, 3],
        }[parameter["kind"]]
    )


def draw_call(rng, op):
    datatype, shape = rng.choice(DATATYPES), draw_shape(rng)
    ports = [each for each in op["inputs"] if not each["optional"] or rng.random() < 0.5]
    inputs = [
        draw_input(rng, each, datatype, shape) for each in ports if each["name"] != "generator"
    ]
    parameters = {
        each["name"]: draw_parameter(rng, each, shape)
        for each in op["parameters"]
        if each["required"] or rng.random() < 0.4
    }
    step = {"op": op["name"], "inputs": {each["name"]: each["name"] for each in ports}}
    output = {op["outputs"][0]["name"]: "first"}
    return inputs, [step | {"parameters": parameters, "outputs": output}]


def differentiated(steps, variable):
    """With the gradient of the sum of the last result's squares, as the new result."""
    return [
        *steps,
        {"op": "square", "inputs": {"x": "first"}},
        {"op": "sum", "inputs": {"x": "y"}},
        {"op": "gradients", "inputs": {"loss": "y", "x0": variable}, "outputs": {"y0": "first"}},
    ]


def post(connection, path, inputs, steps):
    """The output "first", or None if the request is refused as it should be."""
    connection.request("POST", path, json.dumps({"inputs": inputs, "steps": steps}))
    reply = connection.getresponse()
    body = json.loads(reply.read())
    assert reply.status in (200, 400), (body, inputs, steps)
    return next((each for each in body.get("outputs", ()) if each["name"] == "first"), None)


def check_free_dimensions(rng, connection, inputs, steps, output):
    """What runs is also accepted with free dimensions, and its type is then not misstated."""
    declared = [
        {"name": each["name"], "datatype": each["datatype"]}
        | {"shape": [rng.choice([-1, length]) for length in each["shape"]]}
        for each in inputs
    ]
    declared.append({"name": "generator", "datatype": "INT64", "shape": [2]})
    stated = post(connection, "/v2/check", declared, steps)
    assert stated and stated["datatype"] == output["datatype"], (declared, steps)
    for stated_length, length in zip(stated["shape"], output["shape"], strict=True):
        assert stated_length in (-1, length), (declared, steps)


def test_a_call_runs_or_is_refused_and_its_types_are_foreseen(daemon):
    rng = random.Random(0)
    daemon.call("PUT", "/v2/tensors/generator?datatype=INT64&shape=2&fill=0")
    ran = [0, 0, 0]  # by the order of the derivative
    with closing(HTTPConnection(daemon.address, timeout=60)) as connection:
        for op in daemon.call("GET", "/v2/ops")["ops"] * CALLS:
            inputs, steps = draw_call(rng, op)
            for order in range(len(ran)):
                if not (output := post(connection, "/v2/run", inputs, steps)):
                    break
                ran[order] += 1
                if op["name"] != "squeeze":
                    check_free_dimensions(rng, connection, inputs, steps, output)
                if not inputs:
                    break
                steps = differentiated(steps, rng.choice(inputs)["name"])
    print(ran)
    assert min(ran) > 10 * CALLS
