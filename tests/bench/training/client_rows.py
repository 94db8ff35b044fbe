"""What the Python client adds."""

import numpy as np
import torch
from clock import seconds_each
from table import compared

import tensord.torch

PARAMETERS = 100_000_000
TENSORS = 100


def torch_adam(daemon, options):
    def parameters():
        size = PARAMETERS // TENSORS // options.shrink
        params = [torch.randn(size, device=options.device).requires_grad_() for _ in range(TENSORS)]
        for param in params:
            param.grad = torch.randn_like(param)
        return params

    params = parameters()
    fresh = [param.grad for param in params]
    optimizer = tensord.torch.Adam(params, client=tensord.connect(daemon.url))
    fused = torch.optim.Adam(parameters(), fused=True)

    def step_with_fresh_gradients():
        for param, grad in zip(params, fresh, strict=True):
            param.grad = grad
        optimizer.step()

    def step_after_a_kernel():
        """As after a backward pass, the GPU must then change from one process to the other."""
        fresh[0][:1].neg_()
        optimizer.step()

    works = optimizer.step, step_after_a_kernel, step_with_fresh_gradients, fused.step
    *ours, theirs = seconds_each(options.seconds, *works)
    optimizer.close()
    labels = (
        f"`tensord.torch.Adam`, {PARAMETERS // options.shrink:,} parameters in {TENSORS} tensors, "
        "gradients in place",
        "the same, straight after a kernel of PyTorch's",
        "the same, with fresh gradients to copy",
    )
    for label, seconds in zip(labels, ours, strict=True):
        yield compared(label, seconds, "fused Adam", theirs, 0.67)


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
