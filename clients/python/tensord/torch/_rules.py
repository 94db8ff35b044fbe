"""What differs between the algorithms: their groups' settings, and their state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._arrays import Raw
from ._slots import Slot
from ._tensors import state_dtype

Group = Mapping[str, Any]


class Rule(ABC):
    rate_names: tuple[str, ...]  # the settings that a step's request can carry, `lr` first
    switch_names: tuple[str, ...]  # those that change the definition
    moment_names: tuple[str, ...]  # the state that has the parameter's shape
    state_names: tuple[str, ...]
    takes_sparse: bool

    def __init__(self, algorithm: str) -> None:
        self.algorithm = algorithm

    @abstractmethod
    def rates(self, group: Group) -> tuple[float, ...]: ...

    @abstractmethod
    def switches(self, group: Group) -> tuple[Any, ...]: ...

    @abstractmethod
    def has_moments(self, group: Group) -> bool: ...

    @abstractmethod
    def _count_of(self, entry: Mapping[str, Any]) -> int:
        """The steps that an entry with some state stands for."""

    def defined_rates(self, group: Group) -> tuple[float, ...]:
        """A schedule may take `lr` below zero, which only a step's request can say."""
        lr, *others = self.rates(group)
        return max(lr, 0.0), *others

    def settings(self, group: Group) -> dict[str, Any]:
        values = (*self.defined_rates(group), *self.switches(group))
        return dict(zip(self.rate_names + self.switch_names, values, strict=True))

    def check(self, entry: Mapping[str, Any], slot: Slot) -> list[str]:
        """Raises if a step could not use this entry of `state`. Returns its moments' names."""
        names = [name for name in self.moment_names if entry.get(name) is not None]
        if "master" in names and (not slot.has_master or entry["master"].shape != slot.shape):
            names.remove("master")  # code that was written for PyTorch knows nothing of it
        if names or entry.get("step") is not None:
            self._count_of(entry)
        for name in names:
            if entry[name].shape != slot.shape:
                raise RuntimeError(
                    f"a parameter has the shape {tuple(slot.shape)}, "
                    f"and its {name} has {tuple(entry[name].shape)}"
                )
        return names

    def encode(self, entry: Mapping[str, Any], slot: Slot) -> dict[str, Tensor]:
        """The entry as the daemon takes it; empty if it has no state."""
        dtype = state_dtype(slot.dtype)
        encoded = {
            name: slot.for_daemon(entry[name].to_dense().to(dtype))
            for name in self.check(entry, slot)
        }
        if encoded:
            encoded["step"] = torch.tensor(self._count_of(entry), device="cpu")
        return encoded

    def decode(self, saved: Mapping[str, Raw], slot: Slot) -> dict[str, Tensor]:
        """New tensors, where and how PyTorch would have them."""
        entry = {}
        if "step" in self.state_names:
            dtype = state_dtype(torch.get_default_dtype())
            count = int(saved[f"{slot.name}.step"].bits())
            entry["step"] = torch.tensor(count, dtype=dtype, device="cpu")
        for name in self.moment_names:
            if raw := saved.get(f"{slot.name}.{name}"):
                value = slot.from_daemon(raw)
                like = slot.param if slot.fits() else value
                fresh = torch.empty_like(like, dtype=value.dtype, device=slot.param.device)
                entry[name] = fresh.copy_(value)
        return entry

    def is_stored(self, saved: Mapping[str, Raw], name: str) -> bool:
        """The daemon has zeros for a parameter that has taken no step. PyTorch has no entry."""
        has_moments = any(f"{name}.{moment}" in saved for moment in self.moment_names)
        return has_moments and bool(saved[f"{name}.step"].bits())


class AdamRule(Rule):
    rate_names = ("lr", "beta1", "beta2", "eps", "weight_decay")
    switch_names = ("amsgrad", "maximize", "decoupled_weight_decay")
    moment_names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "master")
    state_names = ("step", *moment_names)
    takes_sparse = False

    def rates(self, group: Group) -> tuple[float, ...]:
        beta1, beta2 = group["betas"]
        return tuple(map(float, (group["lr"], beta1, beta2, group["eps"], group["weight_decay"])))

    def switches(self, group: Group) -> tuple[Any, ...]:
        decouples = group.get("decoupled_weight_decay", self.algorithm == "adamw")
        return bool(group["amsgrad"]), bool(group["maximize"]), bool(decouples)

    def has_moments(self, group: Group) -> bool:
        return True

    def _count_of(self, entry: Mapping[str, Any]) -> int:
        for name in "step", "exp_avg", "exp_avg_sq":
            if entry.get(name) is None:
                raise KeyError(name)
        count = float(entry["step"])
        if count < 0 or not count.is_integer():
            raise RuntimeError(f"a parameter's step must be a count, and is {count}")
        return int(count)


class SgdRule(Rule):
    rate_names = ("lr", "momentum", "weight_decay")
    switch_names = ("dampening", "nesterov", "maximize")
    moment_names = state_names = ("momentum_buffer", "master")
    takes_sparse = True

    def rates(self, group: Group) -> tuple[float, ...]:
        return float(group["lr"]), float(group["momentum"]), float(group["weight_decay"])

    def switches(self, group: Group) -> tuple[Any, ...]:
        looks_ahead = bool(group["nesterov"] and group["momentum"])
        return float(group["dampening"]), looks_ahead, bool(group["maximize"])

    def has_moments(self, group: Group) -> bool:
        return bool(group["momentum"])

    def _count_of(self, entry: Mapping[str, Any]) -> int:
        return 1
