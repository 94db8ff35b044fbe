"""Trains real models in the daemon, beside PyTorch and ONNX Runtime."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import real_models
import torch
from harness import Daemon
from real_model_checks import assert_exact

import tensord

CLASSES, SIDE, STEPS, LR = 4, 32, 50, 1e-5
BOTH = ["minilm", "resnet18"]


@dataclass(frozen=True)
class Task:
    """A model whose first few outputs are taken for the scores of classes."""

    name: str
    file: Path
    scores: Callable

    def batch(self, seed, rows=4):
        random = np.random.default_rng(seed)
        labels = random.integers(CLASSES, size=rows)
        if self.name == "resnet18":
            feeds = {"pixel_values": random.standard_normal((rows, 3, SIDE, SIDE), np.float32)}
        else:
            feeds = real_models.feeds(self.name, rows, 9, padded=True, seed=seed)
        return feeds | {"labels": labels}

    def feeds(self, rows=2):
        return {key: array for key, array in self.batch(99, rows).items() if key != "labels"}

    def program(self, td, model, optimizer, scale=1):
        p = td.program()
        output = p.model(model, *map(p.input, model.inputs))
        loss = p.cross_entropy(self.scores(output), p.input("labels"))
        p.minimize(loss * scale, optimizer, grad_scale=scale)
        p.output(loss=loss)
        return p

    def step_in_pytorch(self, module, optimizer, batch):
        *inputs, labels = map(torch.from_numpy, batch.values())
        loss = torch.nn.functional.cross_entropy(self.scores(module(*inputs)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()


def export_small_resnet(path):
    """As the manual advises, so its norms train as PyTorch's do in evaluation mode."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            real_models.module("resnet18"),
            (torch.zeros(2, 3, SIDE, SIDE),),
            path,
            input_names=["pixel_values"],
            dynamic_axes={"pixel_values": {0: "batch"}},
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            **real_models.EXPORTERS["torchscript"],
        )
    return path


@pytest.fixture(scope="module")
def task_of(tmp_path_factory):
    @functools.cache
    def make(name):
        if name != "resnet18":
            return Task(name, real_models.onnx_file(name), lambda output: output[:, 0, :CLASSES])
        file = export_small_resnet(tmp_path_factory.mktemp(name) / "model.onnx")
        return Task(name, file, lambda output: output[:, :CLASSES])

    torch.set_num_threads(1)  # on busy cores, threads mostly wait for each other
    return make


@pytest.fixture
def task(request, task_of, td):
    yield task_of(request.param)
    for each in td.optimizers():
        td.optimizer(each["name"]).delete()
    for each in td.usage()["models"]:
        td.model(each["name"]).delete()


def tasks(*names):
    return pytest.mark.parametrize("task", names, indirect=True)


def weights_of(model):
    return model.client.get_all(f"{model.name}/")


def flat(weights):
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


def train(td, task, name, steps, optimizer, precision="fp32", scale=1):
    """Returns the losses, and how far each weight moved."""
    model = td.load(name, task.file, precision=precision)
    start = flat(weights_of(model))
    p = task.program(td, model, optimizer(name, model.weights), scale)
    losses = [p.run(**task.batch(step)) for step in range(steps)]
    return np.array(losses), flat(weights_of(model)) - start


def distance(actual, expected):
    return np.linalg.norm((actual - expected).astype(float)) / np.linalg.norm(
        expected.astype(float)
    )


@tasks("resnet18")
def test_the_advised_export_keeps_the_parameters_and_their_names(td, task):
    parameters = dict(real_models.module(task.name).named_parameters())
    assert weights_of(td.load("tuned", task.file)).keys() == parameters.keys()


@tasks(*BOTH)
def test_fifty_steps_follow_pytorchs_losses(td, task):
    module = real_models.module(task.name)
    optimizer = torch.optim.AdamW(module.parameters(), lr=LR, fused=True)
    expected = [task.step_in_pytorch(module, optimizer, task.batch(i)) for i in range(STEPS)]
    losses, _ = train(td, task, "tuned", STEPS, functools.partial(td.adamw, lr=LR))
    np.testing.assert_allclose(losses, expected, rtol=1e-3)


@tasks(*BOTH)
def test_half_precisions_move_fp32_weights_as_fp32_does(td, task):
    """Steps this small would be lost on most weights of a half type."""
    adamw = functools.partial(td.adamw, lr=LR)
    losses, moves = train(td, task, "fp32", 6, adamw)
    for precision, scale in ("bf16", 1), ("fp16", 256):
        half_losses, half_moves = train(td, task, precision, 6, adamw, precision, scale)
        assert half_moves.dtype == np.float32
        assert (half_losses != losses).any()
        np.testing.assert_allclose(half_losses, losses, rtol=0.05)
        assert distance(half_moves, moves) < 0.5


@tasks("minilm")
def test_a_scale_saves_small_fp16_gradients_and_too_large_a_one_moves_nothing(td, task):
    def step(model, scale):
        p = td.program()
        small = 1e-7 * task.scores(p.model(model, *map(p.input, model.inputs))).sum()
        p.minimize(small * scale, td.sgd(model.name, model.weights, lr=1e6), grad_scale=scale)
        p.run(**task.feeds())
        return flat(weights_of(model)) - start

    fp32, fp16, bf16 = (
        td.load(each, task.file, precision=each) for each in ("fp32", "fp16", "bf16")
    )
    start = flat(weights_of(fp32))
    with pytest.raises(tensord.TensordError, match="bad_gradient"):
        step(fp16, 2**50)
    assert np.array_equal(flat(weights_of(fp16)), start)
    exact = step(fp32, 1)
    assert distance(step(fp16, 2**20), exact) < 0.02
    assert distance(step(bf16, 1), exact) < 0.1


@tasks(*BOTH)
def test_a_subset_moves_as_it_would_among_all_and_the_rest_stay(td, task):
    whole = td.load("whole", task.file)
    start = weights_of(whole)
    task.program(td, whole, td.sgd("whole", whole.weights, lr=0.1)).run(**task.batch(0))
    stepped = weights_of(whole)
    for name, part in {"first": slice(3), "some": slice(1, None, 7)}.items():
        model = td.load(name, task.file)
        chosen = {weight.name.removeprefix(f"{name}/") for weight in model.weights[part]}
        task.program(td, model, td.sgd(name, model.weights[part], lr=0.1)).run(**task.batch(0))
        after = weights_of(model)
        for key in start.keys() - chosen:
            assert np.array_equal(after[key], start[key]), key
        moves = [flat({key: each[key] - start[key] for key in chosen}) for each in (after, stepped)]
        assert distance(*moves) < 1e-3


@tasks(*BOTH)
def test_a_subset_shares_the_versions_prepared_weights_until_they_change(td, task):
    model = td.load("tuned", task.file, precision="bf16")
    p = td.program()
    output = p.model(model, *map(p.input, model.inputs))
    p.minimize(output.mean(), td.sgd("tuned", model.weights[-2:], lr=0))
    p.output(output=output)

    def output_and_kernels():
        return p.run(**task.feeds()), len(p.profile(**task.feeds())["kernels"])

    first, fewest = output_and_kernels()
    for weight in model.weights[:-2]:
        if len(weight.shape) > 1:
            td.put(weight.name, -weight.numpy())
    changed, kernels = output_and_kernels()
    assert kernels > fewest
    model.publish()
    published, kernels = output_and_kernels()
    assert kernels == fewest
    assert distance(published, changed) < 0.1 * distance(first, changed)


@tasks(*BOTH)
def test_clients_that_accumulate_take_the_joined_batchs_steps(daemon, td, task):
    clients, rounds = 3, 2
    joined, shared = td.load("joined", task.file), td.load("shared", task.file)
    start = flat(weights_of(joined))
    settings = {"lr": 1e-3, "momentum": 0.9, "max_grad_norm": 1}
    p = task.program(td, joined, td.sgd("joined", joined.weights, **settings))
    for step in range(rounds):
        p.run(**task.batch(step, 2 * clients))

    def work(worker):
        with tensord.connect(daemon.url) as own:
            model = own.load("shared", task.file)
            optimizer = own.sgd("shared", model.weights, accumulate=clients, **settings)
            p = task.program(own, model, optimizer)
            for step in range(rounds):
                batch = task.batch(step, 2 * clients)
                share = {key: array[worker::clients] for key, array in batch.items()}
                p.run(**share, worker=str(worker), expected_step=step)
                optimizer.wait(step + 1)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(work, range(clients)))
    assert distance(*(flat(weights_of(each)) - start for each in (shared, joined))) < 1e-2


@pytest.mark.parametrize(
    ("task", "precision", "part"),
    [
        ("minilm", "bf16", slice(None)),
        ("minilm", "bf16", slice(1, None, 7)),
        ("resnet18", "fp32", slice(None)),
    ],
    indirect=["task"],
)
def test_training_survives_kills_bit_for_bit(td, task, precision, part, tmp_path, monkeypatch):
    """After each kill the script is run again, and goes on from the optimizer's step."""
    monkeypatch.delenv("TENSORD_EPHEMERAL", raising=False)

    def script(client, until):
        model = client.load("tuned", task.file, precision=precision)
        optimizer = client.adamw("tuned", model.weights[part], lr=LR)
        p = task.program(client, model, optimizer)
        for step in range(optimizer.info()["step"], until):
            p.run(**task.batch(step), expected_step=step)
        return model, p

    for steps, delay in (3, 0.002), (6, 0.05):
        with (
            Daemon("--state-dir", tmp_path) as daemon,
            tensord.connect(daemon.url, attempts=1) as client,
        ):
            model, p = script(client, steps)
            model.publish()
            killer = threading.Timer(delay, daemon.kill)
            killer.start()
            with contextlib.suppress(tensord.TensordError):
                for step in steps, steps + 1:
                    p.run(**task.batch(step))
            killer.join()

    uninterrupted, _ = script(td, 6)
    uninterrupted.publish()
    script(td, 9)
    with Daemon("--state-dir", tmp_path) as daemon, tensord.connect(daemon.url) as client:
        assert client.optimizer("tuned").info()["step"] >= 6
        model, _ = script(client, 9)
        assert np.array_equal(flat(weights_of(model)), flat(weights_of(uninterrupted)))
        assert np.array_equal(model(task.feeds()), uninterrupted(task.feeds()))


@tasks(*BOTH)
def test_each_reply_is_of_one_version_while_it_trains(daemon, td, task):
    calling = pytest.importorskip("steady_caller", reason="there is no tritonclient").calling
    model, feeds = td.load("tuned", task.file, keep=1, batching=False), task.feeds()
    p = task.program(td, model, td.adamw("tuned", model.weights, lr=LR))
    outputs = {1: model(feeds)}
    with calling(daemon, "tuned", feeds) as first, calling(daemon, "tuned", feeds) as second:
        for step in range(12):
            p.run(**task.batch(step))
            if step % 2:
                version = model.publish()
                outputs[version] = model(feeds)
    assert len({output.tobytes() for output in outputs.values()}) == len(outputs)
    for replies in first, second:
        versions = [version for version, _ in replies]
        assert versions == sorted(versions)
        assert versions[0] < versions[-1] == max(outputs)
        for version, output in replies:
            assert np.array_equal(output, outputs[version])


@tasks(*BOTH, "distilgpt2", "dinov2")
def test_what_is_derived_from_a_weight_follows_it_into_versions_and_files(td, task):
    """GPT-2's head is its embedding transposed, and DINOv2 resizes its positions. The first call
    prepares copies of the weights.
    """
    batch, feeds = task.batch(0, 1), task.feeds(1)
    module = real_models.module(task.name)
    task.step_in_pytorch(module, torch.optim.SGD(module.parameters(), lr=1e-3), batch)
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, feeds.values())).numpy()

    model = td.load("tuned", task.file)
    before = model(feeds)
    task.program(td, model, td.sgd("tuned", model.weights, lr=1e-3)).run(**batch)
    assert np.array_equal(model(feeds), before)
    model.publish()
    after = model(feeds)
    assert distance(after - before, expected - before) < 1e-2
    assert np.array_equal(model.version(1)(feeds), before)

    session = onnxruntime.InferenceSession(model.export(), providers=["CPUExecutionProvider"])
    assert_exact(after, session.run(None, feeds)[0])
