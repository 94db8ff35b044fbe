"""100 steps beside torch.optim in float64, and beside warp.optim.Adam."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import pytest
import torch
from reference.case import FLOAT_TYPES, Draw, describe_mismatch, expected
from tensor_client import TensorClient

STEPS = 100
SHAPES = {"w": (67, 71), "b": (71,), "s": ()}
ALGORITHMS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}

torch.set_num_threads(1)


@pytest.fixture
def client(daemon):
    with closing(TensorClient(daemon)) as connection:
        yield connection


@dataclass
class Training:
    settings: dict
    datatype: str = "FP32"
    gradient_type: str = ""  # the parameters' own by default
    groups: list[dict] = field(default_factory=lambda: [{"params": list(SHAPES)}])
    step_parameters: Callable[[int], dict] = lambda step: {}


GROUPS = [
    {"params": ["w"], "weight_decay": 0.1, "lr": 0.02},
    {"params": ["b", "s"], "weight_decay": 0},
]
MOMENTUM = {"algorithm": "sgd", "lr": 0.05, "momentum": 0.9}

TRAININGS = {
    "adam": Training({}),
    "adam FP64": Training({"lr": 0.01, "betas": [0.8, 0.99], "eps": 1e-3}, "FP64"),
    "weight decay": Training({"lr": 0.01, "weight_decay": 0.1}),
    "adamw": Training({"algorithm": "adamw", "lr": 0.02}),
    "amsgrad": Training({"lr": 0.01, "betas": [0.9, 0.9], "amsgrad": True}),
    "maximize": Training({"lr": 0.01, "weight_decay": 0.1, "maximize": True}),
    "sgd": Training({"algorithm": "sgd", "lr": 0.05, "weight_decay": 0.01}),
    "dampening": Training(MOMENTUM | {"dampening": 0.5}),
    "nesterov": Training(MOMENTUM | {"nesterov": True, "maximize": True}, "FP64"),
    "clipping": Training(MOMENTUM | {"max_grad_norm": 60}, groups=GROUPS),
    "groups": Training({"algorithm": "adamw", "lr": 0.005}, groups=GROUPS),
    "schedule": Training(
        {"lr": 0.01},
        step_parameters=lambda step: (
            {"lr": 0.1 / (step + 1), "beta2": 0.95, "eps": 0.01}
            if step % 2
            else {"beta1": 0.5, "weight_decay": 0.2}
        ),
    ),
    "group schedule": Training(
        MOMENTUM, groups=GROUPS, step_parameters=lambda step: {"lr.1": step / 1000, "momentum": 0.5}
    ),
    "FP16 loss scaling": Training(
        {"algorithm": "adamw", "max_grad_norm": 60},
        "FP16",
        step_parameters=lambda step: {"grad_scale": 1000},
    ),
    "BF16": Training({"amsgrad": True}, "BF16"),
    "BF16 with FP32 gradients": Training(MOMENTUM | {"lr": 1e-4}, "BF16", "FP32"),
    "FP32 with BF16 gradients": Training({"lr": 0.01}, "FP32", "BF16"),
}


class Peer:
    """torch.optim, told what the daemon is told."""

    def __init__(self, training, start):
        settings = dict(training.settings)
        self.max_grad_norm = settings.pop("max_grad_norm", None)
        self.params = {name: tensor.double().clone() for name, tensor in start.items()}
        self.distances = {name: tensor.abs() for name, tensor in self.params.items()}
        groups = [
            group | {"params": [self.params[name] for name in group["params"]]}
            for group in training.groups
        ]
        self.optimizer = ALGORITHMS[settings.pop("algorithm", "adam")](groups, **settings)
        self.groups = [dict(group) for group in self.optimizer.param_groups]

    def _set_for_one_step(self, parameters):
        for index, group in enumerate(self.optimizer.param_groups):
            group.update(self.groups[index])
            group.update(
                {key.removesuffix(f".{index}"): value for key, value in parameters.items()}
            )
            if "betas" in group:
                group["betas"] = [parameters.get(f"beta{i + 1}", group["betas"][i]) for i in (0, 1)]

    def step(self, gradients, parameters):
        """Returns the gradients' norm, if it clips."""
        self._set_for_one_step(parameters)
        for name, param in self.params.items():
            param.grad = (
                gradients[name].double() / parameters.get("grad_scale", 1)
                if name in gradients
                else None
            )
        norm = self.max_grad_norm and torch.nn.utils.clip_grad_norm_(
            self.params.values(), self.max_grad_norm
        )
        before = {name: param.clone() for name, param in self.params.items()}
        self.optimizer.step()
        for name, param in self.params.items():
            self.distances[name] += (param - before[name]).abs()
        return norm


@pytest.mark.parametrize("title", TRAININGS)
def test_steps_match_torch(daemon, client, title):
    training, draw, prefix = TRAININGS[title], Draw(title, 0), title.replace(" ", "-")
    start = {
        name: draw.normal(*shape).to(FLOAT_TYPES[training.datatype])
        for name, shape in SHAPES.items()
    }
    for name, tensor in start.items():
        client.store(f"{prefix}.{name}", tensor)
    groups = [
        group | {"params": [f"{prefix}.{name}" for name in group["params"]]}
        for group in training.groups
    ]
    definition = groups[0] if len(groups) == 1 else {"groups": groups}
    daemon.call("PUT", f"/v2/optimizers/{prefix}", training.settings | definition)
    peer = Peer(training, start)

    for step in range(STEPS):
        parameters = training.step_parameters(step)
        spread = parameters.get("grad_scale", 1) * (0.5 + step % 3 / 2)
        # "b" misses steps, and so has a count of its own.
        gradients = {
            name: draw.normal(*shape, spread=spread).to(
                FLOAT_TYPES[training.gradient_type or training.datatype]
            )
            for name, shape in SHAPES.items()
            if name != "b" or step % 4
        }
        inputs = {f"{prefix}.{name}": gradient for name, gradient in gradients.items()}
        _, reply = client.infer(f"/v2/optimizers/{prefix}/step", inputs, parameters)
        assert reply["step"] == step + 1
        if norm := peer.step(gradients, parameters):
            assert reply["grad_norm"] == pytest.approx(float(norm), rel=1e-5)

    for name, param in peer.params.items():
        wanted = expected(param, peer.distances[name])
        assert not describe_mismatch(client.fetch(f"{prefix}.{name}"), wanted), name


@pytest.mark.parametrize(("element", "shape"), [("float32", (1000,)), ("vec3", (333, 3))])
def test_steps_match_warp(daemon, client, element, shape):
    warp = pytest.importorskip("warp")
    adam = pytest.importorskip("warp.optim").Adam

    def warp_array(tensor):
        return warp.array(tensor.numpy(), dtype=getattr(warp, element), device="cpu")

    draw = Draw(element, 0)
    start = draw.normal(*shape).float()
    client.store(element, start)
    daemon.call("PUT", f"/v2/optimizers/{element}", {"params": [element], "lr": 0.01})
    params = warp_array(start)
    peer = adam([params], lr=0.01)
    for _ in range(STEPS):
        gradient = draw.normal(*shape).float()
        client.infer(f"/v2/optimizers/{element}/step", {element: gradient}, {})
        peer.step([warp_array(gradient)])
    wanted = expected(torch.tensor(params.numpy()).double(), start.abs() + STEPS * 0.01)
    assert not describe_mismatch(client.fetch(element), wanted)
