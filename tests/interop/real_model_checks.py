"""Holds real models against ONNX Runtime. On a GPU their weights are random."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_calls
import onnxruntime
import real_models
from harness import DEVICE

# Batch sizes and lengths. Sentences are padded wherever there are several.
SENTENCES = [(3, 8), (1, 1), (2, 33), (1, 17), (4, 40), (2, 128)]
OTHERS = [(1, 0), (2, 0), (5, 0)]
# On the CPU, these take only the first sizes unless TENSORD_TEST_ALL_SIZES is set.
LARGE = {"bert", "dinov2", "distilbert", "distilgpt2", "resnet50", "vit"}
TAKES_ALL = DEVICE != "cpu" or bool(os.environ.get("TENSORD_TEST_ALL_SIZES"))


def files_of(*names):
    return [(name, exporter) for name in names for exporter in ("torchscript", "dynamo")]


@contextmanager
def exporting(files):
    """Other processes export the files meanwhile, if there are cores to spare."""
    workers = len(os.sched_getaffinity(0)) // 4
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with ThreadPoolExecutor(workers or 1) as pool:
        for first in range(min(workers, len(files))):
            share = [":".join(each) for each in files[first::workers]]
            command = [sys.executable, real_models.__file__, *share]
            pool.submit(subprocess.run, command, env=environment, capture_output=True)
        yield


def cosines(a, b):
    a, b = (each.reshape(-1, each.shape[-1]).astype(float) for each in (a, b))
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def expected_results(name, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(os.cpu_count() // 2 or 1, 4)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = [port.name for port in session.get_outputs()]
    sizes = SENTENCES if "input_ids" in real_models.MODELS[name].inputs else OTHERS
    if name in LARGE and not TAKES_ALL:
        sizes = sizes[: (len(sizes) + 1) // 2]
    results = []
    for batch, length in sizes:
        feeds = real_models.feeds(name, batch, length, padded=batch > 1)
        results.append((feeds, dict(zip(outputs, session.run(None, feeds), strict=True))))
    return results


def assert_exact(actual, expected):
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()


def assert_aligned(actual, expected):
    assert cosines(actual, expected).min() >= 0.999


def compare(daemon, name, model, precision, results):
    onnx_calls.load(daemon, name, model, f"precision={precision}")
    try:
        for feeds, expected in results:
            outputs = onnx_calls.infer(daemon, name, feeds)
            assert outputs.keys() == expected.keys()
            for key, array in expected.items():
                assert (outputs[key].dtype, outputs[key].shape) == (array.dtype, array.shape)
                (assert_exact if precision == "fp32" else assert_aligned)(outputs[key], array)
    finally:
        onnx_calls.delete(daemon, name)


def check_model(daemon, name, exporter):
    path = real_models.onnx_file(name, exporter)
    results = expected_results(name, path)
    has_external_data = len(list(path.parent.iterdir())) > 1
    model = onnx.load(path).SerializeToString() if has_external_data else path.read_bytes()
    compare(daemon, name, model, "fp32", results)
    if real_models.MODELS[name].library:
        some = results[:1] if name in LARGE and not TAKES_ALL else results
        compare(daemon, name, model, "fp16", some)
