"""A model's AdamW step in PyTorch on the GPU, under BF16 autocast, with FP32 weights.

As in an exported file, there is no dropout, and BatchNorm is folded into the convolutions.
"""

import os
import warnings
from functools import cache, partial

import real_models
import torch
from pytorch_peer import Work, device_seconds, in_a_graph
from torch.fx.experimental.optimization import fuse


def on_device(array: object) -> torch.Tensor:
    tensor = torch.as_tensor(array).cuda()
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def loss_of(module: torch.nn.Module, labels: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        output = module(*inputs)
        return torch.nn.functional.cross_entropy(
            output[:, 0] if output.dim() == 3 else output, labels
        )


def step(loss: Work, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()


@cache
def variants(name: str, batch: int, length: int) -> tuple[dict[str, Work], int]:
    """Each way to take the step, and the bytes of the eager one's tensors at their peak."""
    warnings.simplefilter("ignore")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4"
    torch.set_num_threads(1)
    module = real_models.module(name, pretrained=False)
    if real_models.MODELS[name].library == "timm":
        module = fuse(module)
    module = module.cuda().to(memory_format=torch.channels_last).requires_grad_()
    feeds = real_models.feeds(name, batch, length, padded=True)
    arguments = module, torch.arange(batch).cuda(), *map(on_device, feeds.values())
    optimizer = torch.optim.AdamW(module.parameters(), 1e-7, fused=True, capturable=True)
    eager = partial(step, partial(loss_of, *arguments), optimizer)
    torch.backends.cudnn.benchmark = True
    eager()
    torch.cuda.reset_peak_memory_stats()  # cuDNN's trials take memory
    eager()
    eager_bytes = torch.cuda.max_memory_allocated()
    compiled = partial(step, partial(torch.compile(loss_of, dynamic=False), *arguments), optimizer)
    return {"eager": eager, "compiled, in a CUDA graph": in_a_graph(compiled)}, eager_bytes


def prepare(name: str, batch: int, length: int) -> int:
    return variants(name, batch, length)[1]


def seconds_by_way(name: str, batch: int, length: int, seconds: float) -> dict[str, float]:
    """By CUDA events, for steps in a row, so that no launch and no input costs anything."""
    works, _ = variants(name, batch, length)
    return {label: device_seconds(work, 4, seconds / 2) for label, work in works.items()}
