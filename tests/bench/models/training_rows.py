"""Fine-tuning's speed and memory, and what it costs the model's callers."""

import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

import numpy as np
import probes
import real_models
from harness import Daemon
from model_rows import (
    LENGTH,
    TITLES,
    Case,
    process,
    random_file,
    seconds_of,
    synced_daemon,
)
from table import Line, compared, mebibytes, microseconds, milliseconds

import tensord

TARGETS = {Case("minilm", 32): 0.9, Case("bert", 32): 0.9, Case("resnet50", 64): 0.8}
BEST = "compiled, in a CUDA graph"
SENTENCE_LENGTH = 32
PUBLICATIONS = 8


def load(td: tensord.Client, name: str) -> tensord.Model:
    return td.load(name, random_file(name), precision="bf16")


def training_step(
    model: tensord.Model, case: Case, is_resident: bool = False, part: str = ""
) -> Callable[[], object]:
    """The batch comes with each request, unless it is resident, as PyTorch's is.

    It trains the weights whose names have `part`.
    """
    td, feeds = model.client, case.feeds()
    if is_resident:
        feeds = {port: td.put(port, array) for port, array in feeds.items()}
    p = td.program()
    output = p.model(model, **{port: p.input(port) for port in feeds})
    logits = output[:, 0] if "input_ids" in feeds else output
    weights = [weight for name, weight in model.named_weights() if part in name]
    optimizer = td.adamw(f"{model.name}-adamw", weights, lr=1e-7)
    p.minimize(p.cross_entropy(logits, p.input("labels")), optimizer)
    step = partial(p.run, **feeds, labels=np.arange(case.batch))
    for _ in range(8):
        step()
    return step


@contextmanager
def repeating(work: Callable[[], object]) -> Iterator[list[float]]:
    """On a thread of its own. Gives the list of its times so far."""
    times: list[float] = []
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            times.append(seconds_of(work))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
        if not thread.is_alive():
            raise RuntimeError("a step failed")
    finally:
        stop.set()
        thread.join()


def mean_call(work: Callable[[], object], seconds: float) -> float:
    """Not the median, which would leave out the steps that grow the log."""
    for _ in range(4):
        work()
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


def used_bytes(daemon: Daemon) -> int:
    return daemon.call("GET", "/v2/usage")["used"]


def steps(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    """Our time is a whole request's, from Python."""
    import pytorch_trainer

    td = tensord.connect(daemon.url)
    with ExitStack() as stack:
        peers = {case: stack.enter_context(process()) for case in TARGETS}
        ready = {case: peers[case].submit(pytorch_trainer.prepare, *case, LENGTH) for case in peers}
        exports = [stack.enter_context(process()).submit(random_file, case.name) for case in peers]
        works, peaks = {}, {}
        for case, export in zip(TARGETS, exports, strict=True):
            export.result()
            before = used_bytes(daemon)
            model = load(td, case.name)
            resident = training_step(model, case, is_resident=True)
            with repeating(resident):
                peaks[case] = max(used_bytes(daemon) for _ in range(50)) - before
            works[case] = {"a resident batch": resident}
            # Logging images would make the disk set the pace.
            if "input_ids" in model.inputs:
                works[case]["its batch in the request"] = training_step(model, case)
        eager_bytes = {case: each.result() for case, each in ready.items()}
        for case, target in TARGETS.items():
            timing = pytorch_trainer.seconds_by_way, *case, LENGTH, options.seconds
            theirs = peers[case].submit(*timing).result()
            way = f"PyTorch eager: {microseconds(theirs['eager'])}; {BEST}"
            for label, work in works[case].items():
                ours = mean_call(work, options.seconds)
                yield compared(f"a step of {case}, {label}", ours, way, theirs[BEST], target)
            yield Line("its memory, with the version that serves", mebibytes(peaks[case])).at_most(
                peaks[case], eager_bytes[case], mebibytes
            )


def subsets(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    td, case = tensord.connect(daemon.url), Case("bert", 32 // options.shrink)
    base = load(td, case.name)
    times = {}
    for label, model, part in (
        ("all its weights", base, ""),
        ("its last layer", base, ".layer.11."),
        ("an adapter of rank 8", base.adapter("adapter", rank=8), ""),
    ):
        times[label] = mean_call(training_step(model, case, part=part), options.seconds)
        td.optimizer(f"{model.name}-adamw").delete()
        base.publish()  # a subset's other weights are usually the newest version's
        line = Line(f"a step of {case}, for {label}", microseconds(times[label]))
        yield line.times(times["all its weights"] / times[label], None)


def sentence_calls(daemon: Daemon, model: tensord.Model) -> Callable[[float], dict]:
    """One client, which calls for so many seconds."""
    feeds = real_models.feeds(model.name, 1, SENTENCE_LENGTH)
    body = {
        "inputs": {port: array.tolist() for port, array in feeds.items()},
        "parameters": {"binary_data_output": True},
    }
    calls = partial(probes.calls, daemon, 1, path=f"/v2/models/{model.name}/infer", body=body)
    model(**feeds)
    calls(0.1)
    return calls


def serving_while_training(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    model = load(tensord.connect(daemon.url), "minilm")
    calls = sentence_calls(daemon, model)
    idle = calls(options.seconds / 2)
    with repeating(training_step(model, Case("minilm", 32 // options.shrink))) as times:
        time.sleep(options.seconds)
        alone = len(times)
        busy = calls(options.seconds)
        rates = [len(part) / sum(part) for part in (times[:alone], times[alone:])]
    yield Line(
        f"the p99 of {busy['rate']:,.0f} calls a second to MiniLM while it trains",
        microseconds(busy["p99"]),
        f"alone {microseconds(idle['p99'])}",
    ).at_most(busy["p99"], 3e-3, microseconds)
    yield Line("its steps meanwhile", f"{rates[1]:,.0f} a second", f"alone {rates[0]:,.0f}").times(
        rates[1] / rates[0], 0.7
    )


def publishing(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    """Each version has had a step. Calls run from before it is published until they have it."""
    model = load(tensord.connect(daemon.url), "bert")
    calls = sentence_calls(daemon, model)
    step = training_step(model, Case("bert", 32 // options.shrink))
    usual = calls(options.seconds / 2)["median"]
    times, delays = [], []
    for _ in range(PUBLICATIONS):
        step()
        publisher = threading.Timer(0.05, lambda: times.append(seconds_of(model.publish)))
        publisher.start()
        delays.append(calls(0.15)["longest"] - usual)
        publisher.join()
    label = f"publishing {TITLES['bert']}, the slowest of {PUBLICATIONS}"
    yield Line(label, milliseconds(max(times)), f"median {milliseconds(median(times))}").at_most(
        max(times), 0.05, milliseconds
    )
    yield Line(
        "the longest that a call was delayed",
        microseconds(max(delays)),
        f"median of each one's longest: {microseconds(median(delays))}",
    ).at_most(max(delays), 5e-3, microseconds)


def synced(row: Callable, _: Daemon, options: Namespace) -> Iterator[Line]:
    with synced_daemon(options) as daemon:
        yield from row(daemon, options)


ROWS = {
    row.__name__: partial(synced, row)
    for row in (steps, subsets, serving_while_training, publishing)
}
