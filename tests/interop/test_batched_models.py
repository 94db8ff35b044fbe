"""Real models' calls share batches, with unequal lengths where that is safe."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import real_models

import tensord

SENTENCE_MODELS = [
    *(("minilm", each) for each in real_models.EXPORTERS),
    *([("minilm", "hub")] if real_models.PRETRAINED else []),
    *(
        (name, exporter)
        for name in ("bert", "distilbert", "distilgpt2")
        for exporter in ("dynamo", "torchscript")
    ),
]
# Rows and lengths. The one with several rows has padding of its own.
CALLS = [(1, 1), (1, 6), (2, 9), (1, 15)]
WHEN_FULL = {
    "dynamic_batching": {"max_queue_delay_microseconds": 60_000_000},
    "max_batch_size": sum(rows for rows, _ in CALLS),
}


@pytest.fixture(autouse=True)
def _deleted_afterwards(td):
    yield
    for name in "alone", "joined", "net":
        with suppress(tensord.TensordError):
            td.request("DELETE", f"/v2/models/{name}")


def found(td, name):
    parameters = td.request("GET", f"/v2/models/{name}/config")["parameters"]
    return {key: value["string_value"] for key, value in parameters.items()}


def counts(td, name):
    (statistics,) = td.request("GET", f"/v2/models/{name}/stats")["model_stats"]
    return statistics["inference_count"], statistics["execution_count"]


def assert_as_alone(joined, alone, calls, tolerance=1e-4):
    with ThreadPoolExecutor(len(calls)) as threads:
        results = list(threads.map(lambda feeds: joined(**feeds), calls))
    for got, feeds in zip(results, calls, strict=True):
        want = alone(**feeds)
        assert got.shape == want.shape
        assert np.abs(got - want).max() <= tolerance * np.abs(want).max()


def assert_joined(td, name, definition, tolerance=1e-4):
    td.request("PUT", "/v2/models/alone", definition)
    td.request("PUT", "/v2/models/joined", {**definition, **WHEN_FULL})
    assert found(td, "joined")["batching"] == "unequal_lengths"
    calls = [real_models.feeds(name, *sizes, padded=True, seed=sizes[1]) for sizes in CALLS]
    assert_as_alone(td.model("joined"), td.model("alone"), calls, tolerance)
    assert counts(td, "joined")[1] == 1


@pytest.mark.parametrize(("name", "exporter"), SENTENCE_MODELS)
def test_sentences_of_unequal_lengths_share_a_batch(td, name, exporter):
    td.load("net", real_models.onnx_file(name, exporter))
    assert found(td, "net") == {"batching": "unequal_lengths", "batching_mask": "attention_mask"}
    pooled = real_models.pooling(name, "net")
    first = {"op": "slice", "inputs": {"x": "tokens"}, "parameters": {"dim": 1, "end": 1}}
    assert_joined(td, name, {**pooled, "steps": pooled["steps"][:1]})
    if name == "minilm":
        assert_joined(td, name, pooled)
        assert_joined(td, name, {**pooled, "steps": [pooled["steps"][0], first]})

    unmasked = real_models.pooling(name, "net", masked=False)
    td.request("PUT", "/v2/models/joined", {**unmasked, **WHEN_FULL})
    assert found(td, "joined")["batching"] == "equal_shapes"
    assert found(td, "joined")["batching_obstacle"].startswith("step 1 (mean)")


def test_a_half_precision_is_padded_too(td):
    td.load("net", real_models.onnx_file("minilm"), precision="fp16")
    assert_joined(td, "minilm", real_models.pooling("minilm", "net"), 2e-2)


@pytest.mark.parametrize(
    ("name", "batching"), [("minilm", "unequal_lengths"), ("resnet18", "equal_shapes")]
)
def test_a_models_own_calls_are_joined_under_load(td, name, batching):
    model = td.load("net", real_models.onnx_file(name))
    assert found(td, "net")["batching"] == batching
    calls = [real_models.feeds(name, 1, length, seed=length) for length in range(5, 17)]
    assert_as_alone(model, model, calls)
    rows, runs = counts(td, "net")
    assert runs < rows
