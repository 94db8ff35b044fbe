"""Seeded requests that change state, and a judge of what a crash has left of them.

The judge asks the restarted daemon which idempotency keys it knows, and sends those requests to a
daemon that never crashes. The two must then agree to the bit, and so must their replies.
"""

import http.client
import itertools
import json
import re
import struct
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ROWS, INPUTS, OUTPUTS = 16, 8, 4
SHARED = "shared"
_keys = itertools.count()


@dataclass
class Request:
    method: str
    path: str
    body: object = None
    headers: dict = field(default_factory=dict)
    key: str = field(default_factory=lambda: f"key-{next(_keys)}")
    reply: tuple | None = None  # none came

    @property
    def is_deferred(self):
        return self.headers.get("Tensord-Durability") == "deferred"

    @property
    def was_acknowledged(self):
        return self.reply is not None and self.reply[0] == 200

    def __repr__(self):
        return f"{self.key}: {self.method} {self.path} {self.headers} {str(self.body)[:200]}"


class Connection:
    def __init__(self, daemon):
        self._http = http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=120)
        self.epoch = None

    def call(self, method, path, body=None, headers=None):
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self._http.request(method, path, body, headers or {})
        reply = self._http.getresponse()
        self.epoch = reply.headers["Tensord-Epoch"]
        # The latest losses are for show, and no checkpoint keeps them.
        return reply.status, re.sub(rb',"losses":\[.*?\]\}', b"}", reply.read())

    def send(self, request):
        headers = {**request.headers, "Idempotency-Key": request.key}
        return self.call(request.method, request.path, request.body, headers)

    def knows(self, request):
        status, _ = self.call("DELETE", "/v2/tensors/none", None, {"Idempotency-Key": request.key})
        assert status in (404, 409)
        return status == 409

    def state(self):
        found = {
            path: self.call("GET", path)
            for path in ("/v2/tensors?format=safetensors", "/v2/optimizers")
        }
        for optimizer in json.loads(found["/v2/optimizers"][1])["optimizers"]:
            found[optimizer["name"]] = self.call("GET", f"/v2/optimizers/{optimizer['name']}/state")
        index = json.loads(self.call("POST", "/v2/repository/index")[1])
        found["models"] = sorted((each["name"], each["version"], each["state"]) for each in index)
        for name, version, _ in found["models"]:
            if name.endswith((".net", ".head")):
                path = f"/v2/models/{name}/versions/{version}/infer"
                found[path] = self.call("POST", path, {"inputs": {"x": [list(range(INPUTS))]}})
        return found

    def close(self):
        self._http.close()


def safetensors(tensors, metadata):
    """Each tensor is a datatype, a shape and bytes."""
    header, offset = {"__metadata__": metadata}, 0
    for name, (datatype, shape, data) in tensors.items():
        ends = [offset, offset + len(data)]
        header[name], offset = {"dtype": datatype, "shape": shape, "data_offsets": ends}, ends[1]
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(data for *_, data in tensors.values())


def onnx_file(seed):
    """Odd and even seeds differ in their graphs. One in four is too large for a record."""
    width = 20_000 if seed % 4 == 3 else 3
    rng = np.random.default_rng(seed)
    weights = {
        "w": rng.standard_normal((INPUTS, width), "f4"),
        "v": np.full((width, OUTPUTS), 1e-3, "f4"),
    }
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["h"]),
            helper.make_node("Tanh" if seed % 2 else "Sigmoid", ["h"], ["t"]),
            helper.make_node("MatMul", ["t", "v"], ["y"]),
        ],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", INPUTS])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", OUTPUTS])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


def shared_setup():
    """Whole gradients add up alike in any order."""
    definition = {"params": [SHARED], "algorithm": "sgd", "lr": 1}
    return [
        Request("PUT", f"/v2/tensors/{SHARED}?shape=3&fill=0&datatype=FP64"),
        Request("PUT", f"/v2/optimizers/{SHARED}", definition),
    ]


class Client:
    """Makes requests for names of its own, and for one optimizer that all clients share."""

    def __init__(self, name, rng, sizes=(4, 5000, 600_000), repeats=(1, 2, 40, 700)):
        self.name, self.rng, self.sizes, self.repeats = name, rng, sizes, repeats

    def floats(self, *shape):
        if not shape:
            return round(self.rng.uniform(-1, 1), 3)
        return [self.floats(*shape[1:]) for _ in range(shape[0])]

    def tensor(self, name, rest=""):
        return f"/v2/tensors/{self.name}.{name}{rest}"

    def optimizer(self, name, rest=""):
        return f"/v2/optimizers/{self.name}.{name}{rest}"

    def scratch(self):
        return f"s{self.rng.randrange(3)}"

    def steps(self):
        n = self.name
        chain = [
            ("linear", {"x": "x", "weight": f"{n}.w", "bias": f"{n}.b"}, {"y": "z"}),
            ("tanh", {"x": "z"}, {"y": "t"}),
            ("mse_loss", {"y_pred": "t", "y_true": f"{n}.y"}, {"loss": "loss"}),
            ("add", {"a": f"{n}.runs", "b": 1}, {"y": "next"}),
        ]
        steps = [{"op": op, "inputs": inputs, "outputs": outputs} for op, inputs, outputs in chain]
        options = {"optimizer": f"{n}.adam"}
        return [*steps, {"op": "minimize", "inputs": {"loss": "loss"}, "parameters": options}]

    def setup(self):
        shapes = {
            "w": (OUTPUTS, INPUTS),
            "b": (OUTPUTS,),
            "x": (ROWS, INPUTS),
            "y": (ROWS, OUTPUTS),
        }
        return [
            *(
                Request("PUT", self.tensor(name), self.floats(*dims))
                for name, dims in shapes.items()
            ),
            Request("PUT", self.tensor("v", "?datatype=BF16"), self.floats(5)),
            Request("PUT", self.tensor("runs", "?datatype=FP64"), 0),
            Request("PUT", self.optimizer("adam"), {"params": [f"{self.name}.{p}" for p in "wb"]}),
            self.create_rounds(),
            self.store_program(),
            self.load_model(),
        ]

    def upload(self):
        data = self.rng.randbytes(self.rng.choice(self.sizes))
        return Request("PUT", self.tensor(self.scratch(), "?format=raw&datatype=UINT8"), data)

    def upload_file(self):
        tensors = {
            f"{self.name}.s{i}": ("U8", [size], self.rng.randbytes(size))
            for i, size in enumerate(self.rng.choices(self.sizes, k=2))
        }
        return Request("POST", "/v2/tensors", safetensors(tensors, {"note": str(self.floats())}))

    def fill(self):
        return Request("PUT", self.tensor(self.scratch(), f"?shape=900&fill={self.floats()}"))

    def patch(self):
        name, data = self.rng.choice([self.scratch(), "w"]), struct.pack("f", self.floats())
        return Request("PATCH", self.tensor(name, f"?offset={4 * self.rng.randrange(2)}"), data)

    def move(self):
        to = f"{self.name}.{self.scratch()}"
        return Request("POST", self.tensor(self.scratch(), "/move"), {"to": to})

    def delete(self):
        return Request("DELETE", self.tensor(self.scratch()))

    def delete_prefix(self):
        return Request("DELETE", f"/v2/tensors?prefix={self.name}.s")

    def new_batch(self):
        return Request("PUT", self.tensor("x"), self.floats(ROWS, INPUTS))

    def call_op(self):
        parameters = {"negative_slope": self.floats(), "store.y": f"{self.name}.{self.scratch()}"}
        x = self.rng.choice([f"{self.name}.w", self.floats(3)])
        body = {"inputs": {"x": x}, "parameters": parameters}
        return Request("POST", "/v2/models/leaky_relu/infer", body)

    def step(self):
        body = {
            "inputs": {f"{self.name}.b": self.floats(OUTPUTS)},
            "outputs": [f"{self.name}.b"],
            "parameters": {"lr": abs(self.floats()) / 7},
        }
        return Request("POST", self.optimizer("adam", "/step"), body)

    def step_shared(self):
        body = {"inputs": {SHARED: [self.rng.randrange(9) for _ in range(3)]}}
        return Request("POST", f"/v2/optimizers/{SHARED}/step", body)

    def train(self):
        parameters = {"repeat": self.rng.choice(self.repeats), "store.next": f"{self.name}.runs"}
        x = self.rng.choice([f"{self.name}.x", self.floats(ROWS, INPUTS)])
        body = {"inputs": {"x": x}, "parameters": parameters, "id": "é"}
        if self.rng.random() < 0.5:
            return Request("POST", "/v2/run", {**body, "steps": self.steps()})
        return Request("POST", f"/v2/models/{self.name}/infer", body)

    def store_program(self):
        declared = [{"name": "x", "datatype": "FP32", "shape": [-1, INPUTS]}]
        return Request(
            "PUT", f"/v2/models/{self.name}", {"inputs": declared, "steps": self.steps()}
        )

    def delete_program(self):
        return Request("DELETE", f"/v2/models/{self.name}")

    def create_rounds(self):
        definition = {"params": [f"{self.name}.v"], "algorithm": "sgd", "momentum": 0.5}
        return Request("PUT", self.optimizer("rounds"), {**definition, "accumulate": 3})

    def submit(self):
        parameters = {"worker": self.rng.randrange(5), "grad_scale": self.rng.choice([1, 3])}
        body = {"inputs": {f"{self.name}.v": self.floats(5)}, "parameters": parameters}
        return Request("POST", self.optimizer("rounds", "/step"), body)

    def manage_rounds(self):
        momentum = {
            f"{self.name}.v.momentum_buffer": ("F32", [5], struct.pack("5f", *self.floats(5)))
        }
        method, rest, body = self.rng.choice(
            [
                ("POST", "/flush", None),
                ("POST", "/reset", None),
                ("PATCH", "", {"lr": abs(self.floats())}),
                ("PUT", "/state", safetensors(momentum, {"step": "7"})),
                ("PATCH", "/state", safetensors(momentum, {})),
                ("DELETE", "", None),
            ]
        )
        return Request(method, self.optimizer("rounds", rest), body)

    def model(self, name, rest=""):
        return f"/v2/models/{self.name}.{name}{rest}"

    def model_step(self):
        version = self.rng.choice(["newest", "newest", "working", self.rng.randrange(1, 6)])
        parameters = {"name": f"{self.name}.net", "version": version}
        return {"op": "model", "inputs": {"x": "x"}, "parameters": parameters}

    def load_model(self):
        query = f"?format=onnx&keep={self.rng.randrange(1, 4)}"
        return Request("PUT", self.model("net", query), onnx_file(self.rng.randrange(4)))

    def store_head(self):
        declared = [{"name": "x", "datatype": "FP32", "shape": [-1, INPUTS]}]
        scale = {"op": "mul", "inputs": {"a": "y", "b": f"{self.name}.b"}}
        body = {"inputs": declared, "steps": [self.model_step(), scale]}
        return Request("PUT", self.model("head"), body)

    def publish(self):
        return Request("POST", self.model(self.rng.choice(["net", "net", "head"]), "/versions"))

    def write_weight(self):
        return Request(
            "PATCH", self.tensor("net%2Fv", "?offset=0"), struct.pack("f", self.floats())
        )

    def call_model(self):
        parameters = {"store.y": f"{self.name}.y{self.rng.randrange(50)}"}
        body = {"inputs": {"x": self.floats(2, INPUTS)}, "outputs": ["y"], "parameters": parameters}
        name = self.rng.choice(["net", "head", None])
        if name:
            return Request("POST", self.model(name, "/infer"), body)
        return Request("POST", "/v2/run", {**body, "steps": [self.model_step()]})

    def manage_models(self):
        net, version = f"{self.name}.net", self.rng.randrange(1, 6)
        method, path = self.rng.choice(
            [
                ("DELETE", self.model("net", f"/versions/{version}")),
                ("DELETE", self.model("head", f"/versions/{version}")),
                ("DELETE", self.model("net")),
                ("DELETE", self.model("head")),
                ("POST", f"/v2/repository/models/{net}/unload"),
            ]
        )
        return Request(method, path)

    def next_request(self, deferred_share):
        once = [self.upload_file, self.fill, self.delete, self.new_batch, self.delete_program]
        twice = [self.upload, self.patch, self.move, self.call_op, self.step, self.step_shared]
        often = [self.train, self.submit, self.manage_rounds]
        once.append(self.delete_prefix)
        once += [self.store_head, self.write_weight]
        twice += [self.publish, self.manage_models]
        often.append(self.call_model)
        mending = [self.store_program, self.create_rounds, self.load_model]
        request = self.rng.choice(once + 2 * (twice + mending) + 3 * often)()
        if self.rng.random() < deferred_share:
            request.headers["Tensord-Durability"] = "deferred"
        return request


def survivors(restarted, requests):
    """One client's requests that stand, each with the reply that a retry gets."""
    found = []
    for request in requests:
        if restarted.knows(request):
            assert request.reply is None or request.was_acknowledged, f"refused: {request}"
            found.append((request, restarted.send(request)))
        else:
            assert request.is_deferred or not request.was_acknowledged, f"lost: {request}"
    return found


def apply_to_judge(judge, found):
    for request, (status, body) in found:
        if status != 200:
            error = json.loads(body)
            assert error["code"] == "partly_applied", (request, error)
            # A checkpoint can have the first runs of one that was deferred.
            assert request.reply is None or request.is_deferred, (request, error)
            parameters = {**request.body["parameters"], "repeat": error["completed"]}
            cut_short = {**request.body, "parameters": parameters}
            assert judge.call(request.method, request.path, cut_short)[0] == 200
            continue
        assert request.reply in (None, (status, body)), request
        wanted = judge.call(request.method, request.path, request.body)
        assert wanted[0] == 200, (request, wanted)
        assert wanted[1] == body or SHARED in request.path, (request, wanted, body)
