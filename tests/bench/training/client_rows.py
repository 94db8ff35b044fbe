"""What the Python client adds."""

import math
from functools import partial

import numpy as np
import torch
from clock import device_seconds_after, seconds_after, seconds_each
from table import Line, compared, microseconds

import tensord.torch

PARAMETERS = 100_000_000
TENSORS = 100
LARGE_BATCH = 8192  # so that the GPU, and not Python, sets the pace of a backward pass
MINILM = {
    "num_hidden_layers": 6,
    "hidden_size": 384,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}


def torch_adam(daemon, options):
    width = math.isqrt(PARAMETERS // TENSORS // options.shrink)
    x = torch.randn(16, width, device=options.device)

    def start(make):
        layers = [torch.nn.Linear(width, width, False, options.device) for _ in range(TENSORS)]
        optimizer = make([layer.weight for layer in layers])

        def backward(batch=x):
            optimizer.zero_grad()
            sum(layer(batch).square().mean() for layer in layers).backward()

        backward()
        return optimizer, backward

    optimizer, backward = start(partial(tensord.torch.Adam, client=tensord.connect(daemon.url)))
    fused, fused_backward = start(partial(torch.optim.Adam, fused=True))

    def step_after_a_kernel():
        """As after a backward pass, the GPU must then change from one process to the other."""
        x[:1].neg_()
        optimizer.step()

    alone, after_a_kernel, theirs = seconds_each(
        options.seconds, optimizer.step, step_after_a_kernel, fused.step
    )
    after_backward, theirs_after_backward = seconds_after(
        options.seconds, (backward, optimizer.step), (fused_backward, fused.step)
    )
    size = f"{TENSORS * width**2:,} parameters in {TENSORS} tensors"
    for label, seconds in (
        (f"`tensord.torch.Adam`, {size}, gradients in place", alone),
        ("the same, straight after a kernel of PyTorch's", after_a_kernel),
        ("the same, after `zero_grad()` and a backward pass", after_backward),
    ):
        yield compared(label, seconds, "fused Adam", theirs, 0.67)
    label = "the same, beside a baseline that also starts on an idle device"
    yield compared(label, after_backward, "fused Adam", theirs_after_backward, 0.67)
    if x.is_cuda:
        large = torch.randn(LARGE_BATCH, width, device=options.device)
        added, theirs_added = device_seconds_after(
            options.seconds,
            (partial(backward, large), optimizer.step),
            (partial(fused_backward, large), fused.step),
        )
        label = "the GPU's time that it adds to a backward pass which is still running"
        yield compared(label, added, "fused Adam", theirs_added, 0.67)
    optimizer.close()


def minilm_step(daemon, options):
    import transformers

    device, batch = torch.device(options.device), max(32 // options.shrink, 1)
    config = transformers.BertConfig(**MINILM)
    tokens = torch.randint(config.vocab_size, (batch, 128), device=device)
    labels = torch.randint(2, (batch,), device=device)

    def start(make):
        model = transformers.BertForSequenceClassification(config).to(device)
        optimizer = make(model.parameters(), lr=1e-5)

        def step():
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = model(input_ids=tokens, labels=labels).loss
            loss.backward()
            optimizer.step()

        return optimizer, step

    optimizer, step = start(partial(tensord.torch.AdamW, client=tensord.connect(daemon.url)))
    baselines = {
        "fused AdamW": start(partial(torch.optim.AdamW, fused=True))[1],
        "default AdamW": start(torch.optim.AdamW)[1],
    }
    ours, *theirs = seconds_each(options.seconds, step, *baselines.values())
    optimizer.close()
    first = f"a training step of MiniLM-L6 at {batch} × 128 tokens, with `tensord.torch.AdamW`"
    for label, baseline, seconds in zip((first, "the same"), baselines, theirs, strict=True):
        figures = microseconds(ours), f"{baseline}: {microseconds(seconds)}"
        yield Line(label, *figures, f"{seconds / ours:.2f}×", cost=ours)


def small_call(daemon, options):
    import tritonclient.http as http

    td, triton = tensord.connect(daemon.url), http.InferenceServerClient(daemon.address)
    arrays = {"y_pred": np.zeros(256, "f4"), "y_true": np.ones(256, "f4")}

    def triton_call():
        inputs = [
            http.InferInput(name, array.shape, "FP32").set_data_from_numpy(array)
            for name, array in arrays.items()
        ]
        return triton.infer("squared_hinge_loss", inputs).as_numpy("loss")

    ours, theirs = seconds_each(
        options.seconds, lambda: td.squared_hinge_loss(**arrays), triton_call
    )
    yield compared("a loss of 256 elements from Python", ours, "tritonclient", theirs, 2)
