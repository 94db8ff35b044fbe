"""Whatever the daemon agrees to batch must give each call what it gets alone.

Programs grow by random steps, along any dimension and with little thought for rows. The daemon
says which are valid and which it can batch. Lengths are small, so that many agree by chance.
"""

import itertools
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord

PROGRAMS = int(os.environ.get("TENSORD_TEST_PROGRAMS", "145"))
UNKNOWN = {"adam_step", "arange", "gae", "histogram", "quantile_boundaries", "trpo_loss"}
RANDOM = {"categorical", "dropout", "normal", "randint", "uniform"}
SHAPING = [
    *("add", "amax", "argmax", "attention", "concat", "cross_entropy", "cumsum", "digitize"),
    *("embedding", "expand", "gather", "glu", "index_copy", "index_select", "layer_norm", "linear"),
    *("matmul", "mse_loss", "nll_loss", "prelu", "reshape", "scatter_add", "slice", "softmax"),
    *("squeeze", "sum", "topk", "unsqueeze", "where"),
]
ORDERED = {"boundaries", "y_true"}


class Grower:
    def __init__(self, td, seed):
        self.td = td
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lengths = self.random.choice([[2], [2], [1, 2], [1, 2, 3]])
        p = self.shape(1, 3) if seed % 8 else []
        q, ids = (self.random.choice([p, p, p[1:], self.shape(0, 3)]) for _ in range(2))
        self.inputs = {"p": p, "q": q, "ids": ids}
        self.rows = self.random.choice(self.lengths)
        self.sample = self.data(self.rows)
        self.values = dict(self.sample)
        self.steps = []
        self.outputs = []
        # So that the rows lie along other dimensions too.
        for name, value in self.sample.items():
            self.add(*self.permuted(name, self.random.sample(range(value.ndim), value.ndim)))

    def permuted(self, name, order):
        step = {"op": "permute", "inputs": {"x": name}, "outputs": {"y": f"v{len(self.steps)}"}}
        return {**step, "parameters": {"dims": order}}, self.values[name].transpose(order)

    def add(self, step, value):
        (name,) = step["outputs"].values()
        self.steps.append(step)
        self.values[name] = value

    def shape(self, least, most):
        return [self.random.choice(self.lengths) for _ in range(self.random.randint(least, most))]

    def data(self, rows):
        data = {name: self.numbers.random([rows, *shape]) for name, shape in self.inputs.items()}
        return {**data, "ids": (data["ids"] * 2).astype("i8")}

    def per_channel(self, first):
        shape = list(first.shape[1:2])
        return {
            "datatype": "FP64",
            "shape": shape,
            "data": np.ravel(self.numbers.random(shape)).tolist(),
        }

    def operand(self, port, first):
        if port["name"].startswith("running_") and self.random.random() < 0.8:
            return self.per_channel(first)
        is_index = port["kind"] == "index" or (
            port["kind"] == "target" and self.random.random() < 0.5
        )
        datatype = "INT64" if is_index else "BOOL" if port["kind"] == "flags" else "FP64"
        known = [
            name
            for name, value in self.values.items()
            if value.dtype == {"INT64": "i8", "BOOL": "?", "FP64": "f8"}[datatype]
        ]
        if known and self.random.random() < (0.55 if first is not None else 0.85):
            return self.random.choice(known)
        like = list(first.shape) if first is not None else self.shape(1, 3)
        parts = [like, like[1:], like[-1:], like[1:2], like[::-1], like[:1] + like[2:]]
        others = [self.shape(1, 1) + like[-1:], like[-1:] + self.shape(1, 1), self.shape(0, 3)]
        shape = self.random.choice([*parts, *others, [1, *like[1:]]])
        data = self.numbers.random(shape)
        data = np.sort(data) if shape and port["name"] in ORDERED else data
        data = (data * 2).astype("i8") if is_index else data > 0.5 if datatype == "BOOL" else data
        return {"datatype": datatype, "shape": shape, "data": np.ravel(data).tolist()}

    def parameter(self, op, parameter, first):
        name, rank = parameter["name"], max(first.ndim, 1)
        pattern = [self.random.choice([-1, -1, 1, n, n]) for n in first.shape]
        regrouped = [-1, *self.shape(0, 2)]
        if self.random.random() < 0.4:
            self.random.shuffle(regrouped)
        axis = self.random.randrange(-rank, rank)
        choices = {
            "dim": self.random.sample(range(rank), self.random.randint(1, min(rank, 2)))
            if parameter["kind"] == "dimensions" and self.random.random() < 0.5
            else axis,
            "dims": self.random.sample(range(rank), rank),
            "shape": [*self.shape(0, 1), *pattern] if op == "expand" else regrouped,
            "normalized_shape": self.random.choice([None, list(first.shape[axis:]) or None]),
            "reduction": self.random.choice(["none", "none", "none", "sum"]),
            "datatype": "FP64",
            "k": self.random.randint(1, 2),
            "start": self.random.randint(0, 1),
            "end": self.random.choice([None, 2, -1]),
            "max": 0.7,
            "kernel_size": self.random.choice([1, [1, 2], 2]),
        }
        if parameter["kind"] == "flag":
            return name != "tf32" and self.random.random() < 0.4
        return choices.get(name, 0.5 if parameter.get("required") else None)

    def propose(self, op):
        inputs, first = {}, None
        for port in op["inputs"]:
            if port.get("optional") and self.random.random() < (
                0.8 if port["name"] > "x1" else 0.4
            ):
                continue
            given = inputs[port["name"]] = self.operand(port, first)
            if first is None:
                first = self.values[given] if isinstance(given, str) else np.zeros(given["shape"])
        chosen = {
            each["name"]: self.parameter(op["name"], each, first) for each in op["parameters"]
        }
        return {
            "op": op["name"],
            "inputs": inputs,
            "outputs": {self.random.choice(op["outputs"])["name"]: f"v{len(self.steps)}"},
            "parameters": {name: value for name, value in chosen.items() if value is not None},
        }

    def store(self, name, steps, outputs, **batching):
        inputs = [
            {"name": each, "datatype": "INT64" if each == "ids" else "FP64", "shape": [-1, *shape]}
            for each, shape in self.inputs.items()
        ]
        definition = {
            "inputs": inputs,
            "steps": steps,
            "outputs": [*self.inputs, *outputs],
            **batching,
        }
        self.td.request("PUT", f"/v2/models/{name}", definition)
        return self.td.model(name)

    def is_batched(self, steps, outputs):
        try:
            self.store("trial", steps, outputs, dynamic_batching={})
        except tensord.TensordError as error:
            assert '"dynamic_batching" is refused' in str(error)
            return False
        return True

    def grow(self, op):
        """Returns None for a step that is not valid, and otherwise what became of it."""
        step = self.propose(op)
        (name,) = step["outputs"].values()
        try:
            value = np.asarray(
                self.store("trial", [*self.steps, step], [name])(**self.sample)[name]
            )
        except tensord.TensordError:
            return None
        if value.size == 0 or value.size > 500:
            return None
        if not self.is_batched([*self.steps, step], []):
            return "refused"
        self.add(step, value)
        # Wherever the rows have got to, this makes an output of them.
        for axis in range(value.ndim):
            shown, moved = self.permuted(name, [axis, *range(axis), *range(axis + 1, value.ndim)])
            if self.is_batched([*self.steps, shown], shown["outputs"].values()):
                self.add(shown, moved)
                self.outputs += shown["outputs"].values()
                return "batched"
        return "shared"


def outcome(model, data):
    try:
        return list(model(**data))
    except tensord.TensordError as error:
        return str(error)


def compare(grower, threads):
    """Returns whether the calls all succeeded, as one batch."""
    rows = [grower.rows, *grower.shape(1, 2)]
    calls = [grower.data(count) for count in rows]
    outputs = grower.outputs
    alone = grower.store("alone", grower.steps, outputs)
    waits = {"max_queue_delay_microseconds": 60_000_000}
    joined = grower.store(
        "joined", grower.steps, outputs, dynamic_batching=waits, max_batch_size=sum(rows)
    )
    wanted = [outcome(alone, data) for data in calls]
    for got, want in zip(
        threads.map(outcome, itertools.repeat(joined), calls), wanted, strict=True
    ):
        assert isinstance(got, str) == isinstance(want, str), (got, want, grower.steps)
        if isinstance(want, str):
            assert got == want
            assert "shape" not in want, grower.steps
            continue
        for name, a, b in zip([*grower.inputs, *outputs], got, want, strict=True):
            assert a.shape == b.shape, (name, grower.steps)
            np.testing.assert_allclose(a, b, 1e-7, 1e-9, err_msg=f"{name}: {grower.steps}")
    if any(isinstance(want, str) for want in wanted):
        return False
    (statistics,) = grower.td.request("GET", "/v2/models/joined/stats")["model_stats"]
    assert statistics["execution_count"] == 1, grower.steps
    return True


def test_random_programs_give_each_call_what_it_gets_alone(td):
    ops = [op for op in td.request("GET", "/v2/ops")["ops"] if op["name"] not in UNKNOWN | RANDOM]
    shaping = itertools.cycle(op for op in ops if op["name"] in SHAPING)
    results = Counter()
    with ThreadPoolExecutor(3) as threads:
        for seed in range(PROGRAMS):
            grower = Grower(td, seed)
            least = sorted(
                ops, key=lambda op: (results[op["name"], "batched"], grower.random.random())
            )
            chosen = least[:4] * 2 + [next(shaping)] * 30
            grown = [(op["name"], grower.grow(op)) for op in chosen]
            if compare(grower, threads):
                results.update(grown)
    assert [op["name"] for op in ops if not results[op["name"], "batched"]] == []
    assert [name for name in SHAPING if not results[name, "refused"]] == ["squeeze", "unsqueeze"]


def test_python_and_tritonclient_call_a_batched_program(td, daemon):
    triton = pytest.importorskip("tritonclient.http")
    p = td.program()
    p.output(y=p.softmax(p.input("x", shape=(-1, 3))))
    model = p.save(
        "soft", dynamic_batching={"max_queue_delay_microseconds": 60_000_000}, max_batch_size=2
    )
    with triton.InferenceServerClient(daemon.address) as client, ThreadPoolExecutor(1) as threads:
        other = threads.submit(model, np.float32([[0, 0, -np.inf]]))
        given = triton.InferInput("x", [1, 3], "FP32").set_data_from_numpy(
            np.float32([[5, -np.inf, -np.inf]])
        )
        assert client.infer("soft", [given]).as_numpy("y").tolist() == [[1, 0, 0]]
        assert other.result().tolist() == [[0.5, 0.5, 0]]
        assert client.get_model_config("soft")["max_batch_size"] == 2
        (statistics,) = client.get_inference_statistics("soft")["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (2, 1)

    p = td.program()
    p.output(y=p.softmax(p.input("x", shape=(-1, 3)), dim=0))
    with pytest.raises(tensord.TensordError, match=r"step 0 \(softmax\)"):
        p.save("soft", dynamic_batching=True)
