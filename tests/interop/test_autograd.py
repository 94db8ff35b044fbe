"""`minimize` beside PyTorch's autograd, on seeded random programs over the whole op table.

TENSORD_TEST_PROGRAMS sets how many there are, and TENSORD_TEST_SEED the first one's seed. Seeds
take the float ports of all models in turn, and feed that port a trained value.
"""

import json
import os
import re
from collections import Counter
from contextlib import closing

import pytest
import torch
from harness import DEVICE, Daemon, RefusedError
from op_generators import GENERATORS, TWICE_DIFFERENTIABLE
from random_program import RandomProgram, SecondOrderProgram, float_ports, models_of
from reference.case import datatype_of
from tensor_client import TensorClient

PROGRAMS = int(os.environ.get("TENSORD_TEST_PROGRAMS", "800"))
FIRST_SEED = int(os.environ.get("TENSORD_TEST_SEED", "0"))
# The decay tells a parameter with no gradient from one whose gradient is 0.
DECAY = 0.25

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def ops(daemon):
    return {op["name"]: op for op in daemon.call("GET", "/v2/ops")["ops"]}


def call(client, method, path, body=None):
    return json.loads(client.exchange(method, path, body and json.dumps(body), {})[1] or "null")


def declaration(value):
    return {"name": value.name, "datatype": datatype_of(value.tensor), "shape": value.shape}


def with_free_dimensions(declared):
    return declared | {"shape": [-1] * len(declared["shape"])}


def settings_for(program):
    return {"lr": 1.0, "weight_decay": 0 if program.has_second_derivatives else DECAY}


def store(client, values):
    for value in values:
        client.store(value.name, value.tensor.detach())


def train(client, program, is_stored):
    """Returns the loss and the parameters after a step, twice from the same start."""
    minimize = {"op": "minimize", "inputs": {"loss": program.loss.name}}
    steps = [*program.steps, minimize | {"parameters": {"optimizer": "sgd"}}]
    inputs = [
        declaration(each) | {"data": each.tensor.flatten().tolist()} for each in program.inputs
    ]
    outputs = [{"name": program.loss.name}]
    path, request = "/v2/run", {"inputs": inputs, "steps": steps, "outputs": outputs}
    if is_stored:
        declared = [declaration(each) for each in program.inputs]
        # squeeze takes no free dimension.
        if len(steps) % 2 and not any(step["op"].startswith("squeeze") for step in steps):
            declared = [with_free_dimensions(each) for each in declared]
        call(client, "PUT", "/v2/models/program", request | {"inputs": declared})
        path, request = "/v2/models/program/infer", {"inputs": inputs}
    runs = []
    for _ in range(2):
        loss = torch.tensor(
            call(client, "POST", path, request)["outputs"][0]["data"][0], dtype=float
        )
        runs.append([loss, *(client.fetch(each.name) for each in program.parameters)])
        store(client, program.parameters + program.generators)
    if is_stored:
        call(client, "DELETE", "/v2/models/program")
    return runs


def check_refusal(program, error):
    assert (error.status, error.code) == (400, "bad_program"), error
    if program.has_second_derivatives and "reaches none of the parameters" in str(error):
        assert not any(
            each.tensor.grad is not None and each.tensor.grad.any() for each in program.parameters
        )
        return
    if not program.loss.tensor.requires_grad:
        assert "reaches none of the parameters" in str(error)
        return
    named = re.search(r'step (\d+) \(\w+\): input "(\w+)"', str(error))
    assert named and (int(named[1]), named[2]) in program.refusals, error


def check_step(program, runs):
    is_trained = program.loss.tensor.requires_grad or program.has_second_derivatives
    assert is_trained, "a loss that reaches no parameter was accepted"
    assert not program.refusals, "a gradient with no rule was dropped"
    loss, tensors = program.loss.tensor.detach().clone(), [p.tensor for p in program.parameters]
    torch.optim.SGD(tensors, **settings_for(program)).step()
    wanted = [loss.reshape(()), *(tensor.detach() for tensor in tensors)]
    scale = max(1, *(tensor.abs().max().item() for tensor in wanted))
    tolerance = scale * (1e-5 if program.rounds_to_fp32 else 1e-10)
    torch.testing.assert_close(runs[0], wanted, rtol=0, atol=tolerance)
    torch.testing.assert_close(runs[1], runs[0], rtol=0, atol=0)


def check_program(client, program, is_stored):
    if program.loss.tensor.requires_grad:
        program.loss.tensor.backward()
    store(client, program.parameters + program.frozen + program.generators)
    definition = {
        "params": [each.name for each in program.parameters],
        "algorithm": "sgd",
        **settings_for(program),
    }
    call(client, "PUT", "/v2/optimizers/sgd", definition)
    try:
        runs = train(client, program, is_stored)
    except RefusedError as error:
        check_refusal(program, error)
        return "refused" if program.refusals else "constant"
    finally:
        call(client, "DELETE", "/v2/optimizers/sgd")
    check_step(program, runs)
    return "matched"


def test_every_op_has_a_generator(ops):
    assert set(ops) == set(GENERATORS)


def check_programs(daemon, ops, kind, count):
    ports = [
        (model, port)
        for op in ops.values()
        for model in models_of(op)
        for port in float_ports(op, model)
    ]
    outcomes, wrong = Counter(), []
    with closing(TensorClient(daemon)) as client:
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            model, port = ports[seed % len(ports)]
            program = kind(seed, ops, model, port)
            try:
                outcomes[check_program(client, program, is_stored=seed % 4 == 0)] += 1
            except AssertionError as error:
                wrong.append(f"seed {seed}, for {port} of {model}: {error}\n{program.steps}")
    print(f"{len(ports)} ports: {dict(outcomes)}")
    assert not wrong, f"{len(wrong)} of {count} are wrong:\n" + "\n\n".join(wrong[:3])
    assert len(ports) > count or outcomes["matched"] > count / 2


def test_minimize_matches_autograd_or_refuses(daemon, ops):
    check_programs(daemon, ops, RandomProgram, PROGRAMS)


def test_gradients_can_be_differentiated_again(daemon, ops):
    smooth = {name: op for name, op in ops.items() if name in TWICE_DIFFERENTIABLE}
    check_programs(daemon, smooth, SecondOrderProgram, PROGRAMS // 2)


def test_fused_programs_match_autograd_too(ops):
    """A GPU compiles each one's kernels."""
    smooth = {name: op for name, op in ops.items() if name in TWICE_DIFFERENTIABLE}
    count = PROGRAMS // (2 if DEVICE == "cpu" else 20)
    with Daemon("--fusion", "always") as fusing:
        check_programs(fusing, ops, RandomProgram, count)
        check_programs(fusing, smooth, SecondOrderProgram, count // 4)
