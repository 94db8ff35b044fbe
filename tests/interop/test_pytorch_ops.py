"""Every op and gradient over HTTP, beside PyTorch in float64 on the same inputs."""

from contextlib import closing

import pytest
import torch
from harness import RefusedError
from reference import REFERENCES
from reference.case import FLOAT_TYPES, Draw, describe_mismatch
from tensor_client import TensorClient

ELEMENTS = 4001

torch.set_num_threads(1)


@pytest.fixture
def client(daemon):
    with closing(TensorClient(daemon)) as connection:
        yield connection


def rounded_cases(name):
    for case in REFERENCES[name].cases(Draw(f"live {name}", ELEMENTS)):
        for types in [case.types] if case.types else [(datatype,) for datatype in FLOAT_TYPES]:
            yield case.rounded(types)


def mismatches(client, name, case, wanted, datatype):
    inputs = {
        port: tensor.to(FLOAT_TYPES[datatype]) if tensor.dtype == torch.float64 else tensor
        for port, tensor in case.inputs.items()
    }
    calls = {name: {port: tensor for port, tensor in inputs.items() if port != "grad_y"}}
    if any(port.startswith("grad_") for port in wanted):
        calls[f"{name}_grad"] = inputs
    received = set()
    for model, given in calls.items():
        outputs, _ = client.infer(f"/v2/models/{model}/infer", given, case.parameters)
        received.update(outputs)
        for port, result in outputs.items():
            if mismatch := describe_mismatch(result, wanted[port]):
                yield f"{model} {datatype} {case.title} {case.parameters}: {port}: {mismatch}"
    # Only `minimize` takes a target's gradient.
    assert received == set(wanted) - {"grad_y_true"}


def test_every_op_has_a_reference(daemon):
    models = {model["name"] for model in daemon.call("POST", "/v2/repository/index")}
    assert {name.removesuffix("_grad") for name in models} - {"optimizer_step"} == set(REFERENCES)


@pytest.mark.parametrize("name", sorted(REFERENCES))
def test_op_matches_pytorch(client, name):
    wrong = []
    for case in rounded_cases(name):
        wanted = REFERENCES[name].expect(case)
        for datatype in case.types:
            wrong += mismatches(client, name, case, wanted, datatype)
    assert not wrong, "\n".join(wrong[:8])


@pytest.mark.parametrize(
    ("model", "port", "resident", "others"),
    [
        ("cross_entropy", "y_true", [0, 3], {"y_pred": torch.zeros(2, 3)}),
        ("cross_entropy_grad", "y_true", [0, -1], {"y_pred": torch.zeros(2, 3)}),
        ("nll_loss_grad", "y_true", [0, 2**40], {"y_pred": torch.zeros(2, 3)}),
        ("gather", "index", [0, 5], {"x": torch.zeros(5)}),
        ("index_select_grad", "index", [0, -1], {"x": torch.zeros(5), "grad_y": torch.zeros(2)}),
        ("histogram", "boundaries", [2.0, 1.0], {"x": torch.zeros(5)}),
        ("digitize", "boundaries", [0, torch.nan], {"x": torch.zeros(5)}),
    ],
)
def test_bad_resident_data_is_refused(client, model, port, resident, others):
    client.store("bad", torch.tensor(resident))
    with pytest.raises(RefusedError, match=f'400: .*"{port}": element 1'):
        client.infer(f"/v2/models/{model}/infer", others, {f"input.{port}": "bad"})
