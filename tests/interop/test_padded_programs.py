"""Whatever the daemon agrees to pad must give each call what it gets alone.

Programs grow by random steps that mask, multiply and reduce along any dimension, and keep those
after which lengths may still differ. Some of their weights are NaN, infinite or huge, where only
padding reads them, and some calls have masks that hide the first position or all.
"""

import itertools
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tensord

PROGRAMS = int(os.environ.get("TENSORD_TEST_PROGRAMS", "200"))
WIDTH = 3
SAMPLE_LENGTH = 5
INPUTS = [
    {"name": "x", "datatype": "FP64", "shape": [-1, -1, WIDTH]},
    {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
    {"name": "mask", "datatype": "INT64", "shape": [-1, -1]},
]
NUMBERS = [0, 0, 1, 1, -1, 0.5, 2, -1e4, -1e9, -1e35, 1e35, "-Infinity"]
UNARY = ["exp", "log", "neg", "tanh", "relu", "sigmoid", "abs", "sqrt", "isnan", "logical_not"]
BINARY = ["add", "add", "sub", "mul", "mul", "mul", "div", "maximum", "minimum", "logical_and"]
COMPARING = ["eq", "ne", "lt", "ge"]
REDUCING = ["sum", "sum", "sum", "amax", "amax", "amin", "mean", "logsumexp", "argmax"]
SCANNING = ["softmax", "softmax", "log_softmax", "cumsum"]
ACROSS = ["amax", "attention", "cumsum", "logsumexp", "matmul", "slice", "softmax", "sum"]


def number(value):
    return {"datatype": "FP64", "shape": [], "data": [value]}


class Grower:
    """All its values are FP64 [rows, A, B], where each of A and B is 1, the width or the length."""

    def __init__(self, td, seed):
        self.td = td
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        table = self.numbers.standard_normal((4, WIDTH))
        table[0] = self.random.choice([0.3, 0.3, 0.3, np.nan, np.inf, -np.inf, 1e6, -1e6])
        self.table = td.put(f"table{seed}", table).name
        self.steps = []
        self.names = itertools.count()
        mask = self.step("cast", {"x": "mask"}, datatype="FP64")
        self.masks = [self.step("unsqueeze", {"x": mask}, dim=dim) for dim in (1, 2)]
        words = self.step("embedding", {"x": "ids", "weight": self.table})
        scores = self.step("matmul", {"a": words, "b": words}, transpose_b=True)
        self.values = ["x", words, scores, *self.masks]
        self.grown = []

    def step(self, op, inputs, **parameters):
        name = f"v{next(self.names)}"
        step = {"op": op, "inputs": inputs, "outputs": {"y": name}, "parameters": parameters}
        self.steps.append(step)
        return name

    def value(self):
        return self.random.choice(self.values[-2:] if self.random.random() < 0.5 else self.values)

    def operand(self):
        kind = self.random.choice([self.value, self.value, self.mask, self.number])
        return kind()

    def mask(self):
        return self.random.choice(self.masks)

    def number(self):
        return number(self.random.choice(NUMBERS))

    def masked(self):
        x, mask, way = self.value(), self.mask(), self.random.randrange(5)
        if way == 0:
            return x
        if way == 1:
            return self.step("mul", {"a": x, "b": mask})
        if way == 2:
            return self.step("where", {"condition": mask, "a": x, "b": self.number()})
        hidden = self.step("where", {"condition": mask, "a": number(0), "b": self.number()})
        return self.step("add", {"a": x, "b": hidden})

    def propose(self):
        """Returns the op, and its result."""
        choose, flip = self.random.choice, lambda: self.random.random() < 0.5
        dim = choose([1, 2])
        others = ["matmul", "attention", "slice"]
        op = choose(choose([UNARY, BINARY + COMPARING, REDUCING, SCANNING, others]))
        if op in UNARY:
            y = self.step(op, {"x": self.masked()})
        elif op in COMPARING:
            # Not with what a result may equal but for its last bits.
            y = self.step(op, {"a": self.masked(), "b": number(choose([0, 0.37, "-Infinity"]))})
        elif op in BINARY:
            ports = dict(zip(choose(["ab", "ba"]), (self.value(), self.operand()), strict=True))
            if op == "div":
                # The extreme of 0 and -0 may be either, in any two kernels. Adding 0 makes it 0.
                ports["b"] = self.step("add", {"a": ports["b"], "b": number(0)})
            y = self.step(op, ports)
        elif op in REDUCING:
            y = self.step(op, {"x": self.masked()}, dim=dim, keepdim=True)
        elif op in SCANNING:
            order = {"reverse": flip()} if op == "cumsum" else {}
            y = self.step(op, {"x": self.masked()}, dim=dim, **order)
            if op == "softmax" and flip():
                is_nan = self.step("isnan", {"x": y})
                y = self.step("where", {"condition": is_nan, "a": number(0), "b": y})
        elif op == "matmul":
            ports = {"a": self.masked(), "b": self.masked()}
            y = self.step(op, ports, transpose_a=flip(), transpose_b=flip())
        elif op == "slice":
            y = self.step(op, {"x": self.masked()}, dim=dim, start=choose([0, 0, 1, -1]), end=2)
        else:
            ports = {port: choose(self.values[:2]) for port in ("query", "key")}
            ports["value"] = self.value()
            if flip():
                ports["attn_mask"] = self.step("cast", {"x": self.mask()}, datatype="BOOL")
            y = self.step(op, ports, is_causal="attn_mask" not in ports and flip())
        return op, self.step("cast", {"x": y}, datatype="FP64")

    def store(self, name, outputs, **batching):
        definition = {"inputs": INPUTS, "steps": self.steps, "outputs": outputs, **batching}
        self.td.request("PUT", f"/v2/models/{name}", definition)
        return self.td.model(name)

    def data(self, rows, length, is_odd=False):
        mask = (self.numbers.random((rows, length)) < 0.8).astype("i8")
        mask[:, 0] = 1
        if is_odd:
            mask[-1, : self.random.choice([1, length])] = 0
        return {
            "x": self.numbers.standard_normal((rows, length, WIDTH)),
            "ids": self.numbers.integers(1, 4, (rows, length)),
            "mask": mask,
        }

    def grow(self):
        """Returns the op, and None, "refused" or "padded"."""
        kept = len(self.steps)
        op, name = self.propose()
        try:
            self.store("trial", [name], dynamic_batching={})(**self.data(1, SAMPLE_LENGTH))
            found = self.td.request("GET", "/v2/models/trial/config")["parameters"]
        except tensord.TensordError:
            found = None
        if found and found["batching"]["string_value"] == "unequal_lengths":
            self.values.append(name)
            self.grown.append((op, name))
            return op, "padded"
        del self.steps[kept:]
        return op, found and "refused"


def outcome(model, data):
    try:
        return np.asarray(model(**data))
    except tensord.TensordError as error:
        return str(error)


def compare(grower, output, threads):
    """Returns whether the calls ran as one batch."""
    lengths = grower.random.sample([1, 2, 3, 4, 7, 16], 3)
    is_odd = grower.random.random() < 0.1
    calls = [grower.data(1 + i % 2, n, is_odd and i == 1) for i, n in enumerate(lengths)]
    alone = grower.store("alone", [output])
    waits = {"max_queue_delay_microseconds": 5_000 if is_odd else 1_000_000}
    joined = grower.store("joined", [output], dynamic_batching=waits, max_batch_size=4)
    results = threads.map(outcome, itertools.repeat(joined), calls)
    for got, data in zip(results, calls, strict=True):
        want = outcome(alone, data)
        context = f"{output} of {grower.steps}"
        assert isinstance(got, str) == isinstance(want, str), context
        if isinstance(want, str):
            assert got == want
        else:
            assert got.shape == want.shape, context
            np.testing.assert_allclose(got, want, 1e-7, 1e-9, err_msg=context)
    (statistics,) = grower.td.request("GET", "/v2/models/joined/stats")["model_stats"]
    return statistics["execution_count"] == 1


def test_random_programs_give_each_call_what_it_gets_alone(td):
    results = Counter()
    with ThreadPoolExecutor(3) as threads:
        for seed in range(PROGRAMS):
            grower = Grower(td, seed)
            results.update(grower.grow() for _ in range(16))
            for op, output in grower.grown[-5:]:
                results[op, "joined" if compare(grower, output, threads) else "apart"] += 1
    assert [op for op in ACROSS if not results[op, "joined"]] == []
    assert [op for op in ACROSS if not results[op, "refused"]] == []
    assert sum(count for (_, result), count in results.items() if result == "apart") > 0
