"""The fine-tuning examples in PyTorch, from the same start and batches. Each gives its accuracy.

The modules are in evaluation mode, as their files are: no dropout, and fixed running statistics.
"""

from collections.abc import Callable

import fashion
import fortunes
import real_models
import resnet
import torch
from torch.nn import functional


def zeroed_head(width: int, classes: int) -> torch.nn.Module:
    head = torch.nn.Linear(width, classes)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    return head


def tensors_of(arrays: dict) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def take_step(logits: Callable, optimizer: torch.optim.Optimizer, batch: dict) -> None:
    inputs = tensors_of(batch)
    labels = inputs.pop("labels")
    optimizer.zero_grad()
    functional.cross_entropy(logits(**inputs), labels).backward()
    optimizer.step()


@torch.no_grad()
def accuracy(logits: Callable, data: dict, count: int) -> float:
    inputs = tensors_of(fortunes.rows_of(data, slice(count)))
    labels = inputs.pop("labels")
    parts = zip(*(each.split(64) for each in inputs.values()), strict=True)
    guesses = torch.cat([logits(*part).argmax(1) for part in parts])
    return (guesses == labels).double().mean().item()


def train_fortunes(steps: int, count: int) -> float:
    encoder = real_models.module("minilm", pretrained=True)
    head = zeroed_head(fortunes.WIDTH, len(fortunes.CATEGORIES))

    def logits(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        kept = mask[..., None]
        return head((encoder(ids, mask, ids * 0) * kept).sum(1) / kept.sum(1))

    groups = [
        {"params": encoder.parameters(), "lr": fortunes.LR},
        {"params": head.parameters(), "lr": fortunes.HEAD_LR},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    training, held_out = fortunes.load_data()
    for batch in fortunes.batches(training, steps):
        take_step(logits, optimizer, batch)
    return accuracy(logits, held_out, count)


def train_fashion(steps: int, count: int) -> float:
    network = real_models.module("resnet18", pretrained=True)
    network.fc = zeroed_head(network.fc.in_features, fashion.CLASSES)

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        grey = (pixels[:, None].float() - resnet.MEAN) / resnet.DEVIATION
        return network(functional.interpolate(grey, resnet.SIDE).repeat(1, 3, 1, 1))

    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    training, held_out = fashion.load_data()
    for step, batch in enumerate(fashion.batches(training, steps), 1):
        optimizer.param_groups[0]["lr"] = fashion.learning_rate(step, steps)
        take_step(logits, optimizer, batch)
    return accuracy(logits, held_out, count)
