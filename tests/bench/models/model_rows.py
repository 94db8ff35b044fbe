import multiprocessing
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import real_models
from harness import Daemon
from table import Line, compared, microseconds, milliseconds

import tensord

LENGTH = 128
ROUNDS = 7
IN_A_ROW = 8
TITLES = {
    "minilm": "MiniLM",
    "bert": "BERT-base",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "vit": "ViT-base",
}
GPU_TARGETS = {"minilm": 1.1, "bert": 1.1, "resnet50": 0.95, "vit": 0.95}
CPU_TARGETS = {"minilm": 0.8, "resnet18": 0.8}


class Case(NamedTuple):
    name: str
    batch: int

    def __str__(self) -> str:
        return f"{TITLES[self.name]}, batch {self.batch}"

    def feeds(self, seed: int = 0) -> dict:
        return real_models.feeds(self.name, self.batch, LENGTH, padded=True, seed=seed)


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def random_file(name: str) -> Path:
    return real_models.onnx_file(name, pretrained=False)


def in_a_row(model: tensord.Model, case: Case, count: int) -> tensord.Model:
    """A stored program that calls the model on so many resident inputs, and stores the results."""
    td, program = model.client, model.client.program()
    for seed in range(count):
        inputs = {port: td.put(f"{port}{seed}", data) for port, data in case.feeds(seed).items()}
        program.store(program.model(model, **inputs), f"result{seed}")
    return program.save("calls")


def device_seconds(daemon: Daemon, model: tensord.Model, case: Case, seconds: float) -> float:
    """From the launch until the daemon has seen the last kernel end, by its statistics.

    Short calls go several to a launch, which hides that as it does for PyTorch.
    """

    def totals() -> tuple[int, int]:
        statistics = daemon.call("GET", "/v2/models/calls/stats")["model_stats"][0]
        phase = statistics["inference_stats"]["compute_infer"]
        return phase["ns"], phase["count"]

    count = IN_A_ROW if case.batch == 1 else 1
    calls = in_a_row(model, case, count)
    times = []
    for _ in range(ROUNDS + 1):
        before, end = totals(), time.perf_counter() + seconds / ROUNDS
        for _ in range(8):
            calls()
        while time.perf_counter() < end:
            calls()
        after = totals()
        times.append((after[0] - before[0]) / (after[1] - before[1]) / count / 1e9)
    calls.delete()
    return median(times[1:])


def beside_pytorch(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    import pytorch_peer

    td = tensord.connect(daemon.url)
    with ExitStack() as stack:
        cases = [Case(name, batch) for name in GPU_TARGETS for batch in (1, 64)]
        peers = {case: stack.enter_context(process()) for case in cases}
        ready = [peers[case].submit(pytorch_peer.prepare, *case, LENGTH) for case in cases]
        files = {
            name: stack.enter_context(process()).submit(random_file, name) for name in GPU_TARGETS
        }
        models = {name: td.load(name, files[name].result(), precision="fp16") for name in files}
        for each in ready:
            each.result()
        for case in cases:
            ours = device_seconds(daemon, models[case.name], case, options.seconds)
            timing = peers[case].submit(pytorch_peer.fastest, *case, LENGTH, options.seconds)
            theirs, way = timing.result()
            yield compared(str(case), ours, f"PyTorch, {way}", theirs, GPU_TARGETS[case.name])


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_call(work: Callable[[], object], seconds: float) -> float:
    # The other side's threads spin for a while after its last call.
    time.sleep(0.2)
    end = time.perf_counter() + seconds
    times = [seconds_of(work) for _ in range(3)]
    while time.perf_counter() < end:
        times.append(seconds_of(work))
    return median(times)


def beside_onnx_runtime(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    """Our time is a whole call's, over HTTP."""
    import onnxruntime

    td = tensord.connect(daemon.url)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    for name, target in CPU_TARGETS.items():
        model = td.load(name, random_file(name))
        session = onnxruntime.InferenceSession(random_file(name), settings)
        for case in (Case(name, 1), Case(name, 8)):
            feeds = case.feeds()
            works = partial(model, **feeds), partial(session.run, None, feeds)
            rounds = [
                [median_call(work, options.seconds / ROUNDS) for work in works]
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(median, zip(*rounds, strict=True))
            yield compared(str(case), ours, "ONNX Runtime", theirs, target, microseconds)


def beside_a_peer(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    return (beside_onnx_runtime if options.device == "cpu" else beside_pytorch)(daemon, options)


@contextmanager
def synced_daemon(options: Namespace) -> Iterator[Daemon]:
    """It has compiled nothing, and has loaded no library."""
    with tempfile.TemporaryDirectory() as folder:
        places = ["--state-dir", f"{folder}/state", "--kernel-cache", f"{folder}/kernels"]
        with Daemon("--device", options.device, *places) as daemon:
            yield daemon


def first_answers(_: Daemon, options: Namespace) -> Iterator[Line]:
    path = random_file("minilm")
    precision = "fp32" if options.device == "cpu" else "fp16"
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    with synced_daemon(options) as daemon:
        td = tensord.connect(daemon.url)
        feeds = real_models.feeds("minilm", 1, LENGTH)
        first = seconds_of(lambda: td.load("minilm", path, precision=precision)(**feeds))
        model = td.model("minilm")
        slowest = max(
            seconds_of(partial(model, **real_models.feeds("minilm", 1, length)))
            for length in (5, 12, 24, 33, 64, 77, 100)
        )
    label = "from the upload's start to MiniLM's first answer"
    yield Line(label, milliseconds(first)).at_most(first, 3, milliseconds)
    label = "the first call at a new length, the slowest of seven"
    yield Line(label, milliseconds(slowest)).at_most(slowest, 0.05, milliseconds)
