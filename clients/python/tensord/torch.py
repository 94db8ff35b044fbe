"""PyTorch optimizers whose state lives in the daemon.

optimizer = tensord.torch.Adam(model.parameters(), lr=1e-3)
"""

import contextlib
import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from ._links import DeviceLink, HostLink, tensor_from
from .client import Client
from .errors import TensordError

GROUP_SETTINGS = ("lr", "betas", "eps", "weight_decay", "amsgrad", "maximize")
MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class _Session:
    """What an optimizer has in the daemon. It is apart so that it can be cleared up afterwards."""

    def __init__(self, client: Client, name: str | None) -> None:
        self.client = client
        # Each step's request repeats the name twice for each parameter, so it is short.
        self.remote = client.optimizer(name or f"torch-{secrets.token_urlsafe(8)}")
        self.is_named = name is not None
        self._prefix = f"{self.remote.name}."
        self.params: dict[str, Any] = {}
        self.link: HostLink | DeviceLink | None = None
        self._process = os.getpid()

    def connect(self, groups: list[dict[str, Any]], settings: Mapping[str, object]) -> None:
        client = self.client
        linked = set(self.params) if self.link else set()
        self.unlink()
        self.params, definition = {}, []
        for group in groups:
            names = [f"{self._prefix}{len(self.params) + i}" for i in range(len(group["params"]))]
            self.params.update(zip(names, group["params"], strict=True))
            if names:
                definition.append({"params": names, **{key: group[key] for key in GROUP_SETTINGS}})
        with self._made_in_daemon() as unfilled, torch.no_grad():
            if any(each["name"] == self.remote.name for each in client.optimizers()):
                self.remote.change(definition, **settings)
            else:
                client._create_optimizer(self.remote.name, definition, settings)
            fresh = linked | unfilled
            self.link = self._device_link(fresh) or HostLink(
                self.client, self.remote, self.params, fresh
            )

    @contextlib.contextmanager
    def _made_in_daemon(self) -> Iterator[set[str]]:
        """Makes the missing tensors, and gives the names of those that await their values.

        Until they have them a tensor lists them, so that after a failure nobody resumes from zeros.
        """
        client = self.client
        listing = client.tensor(f"{self._prefix}unfilled")
        present = {info.name: info.shape for info in client.tensors(self._prefix)}
        indices = set(listing.numpy().tolist()) if listing.name in present else set()
        indices.update(i for i, name in enumerate(self.params) if name not in present)
        unfilled = {name for i, name in enumerate(self.params) if i in indices}
        for name, param in self.params.items():
            if name not in unfilled and present[name] != tuple(param.shape):
                raise ValueError(
                    f"the daemon's {name!r} has the shape {present[name]}: it is another model's"
                )
        client.put(listing, torch.tensor(sorted(indices), dtype=torch.int64))
        for name in unfilled:
            client.full(name, self.params[name].shape, dtype=self.params[name].dtype)
        yield unfilled
        if others := [i for i in indices if i >= len(self.params)]:
            client.put(listing, torch.tensor(others))
        else:
            listing.delete()

    def _device_link(self, fresh: set[str]) -> DeviceLink | None:
        devices = {param.device for param in self.params.values()}
        is_on_one_gpu = len(devices) == 1 and devices.pop().type == "cuda"
        if is_on_one_gpu and "cuda_shared_memory" in self.client.info()["extensions"]:
            with contextlib.suppress(OSError):
                return DeviceLink(self.client, self.remote, self.params, fresh)
        return None

    def unlink(self) -> None:
        link, self.link = self.link, None
        if link:
            link.close()

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self.client._transport.clearing_up():
            with contextlib.suppress(TensordError):
                self.unlink()
            if self.is_named:
                return
            with contextlib.suppress(TensordError):
                self.remote.delete()
            for info in self.client.tensors(self._prefix):
                self.client.tensor(info.name).delete()


class Adam(torch.optim.Optimizer):
    """As torch.optim.Adam, whose state_dict it reads and writes.

    With a `name` its state outlasts this process, and the next optimizer of that name takes the
    parameters and the state from the daemon. Without one, all of it goes with this object.
    """

    _algorithm = "adam"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        max_grad_norm: float = 0,
        check_finite: bool = False,
        name: str | None = None,
        client: Client | None = None,
        **ignored: object,
    ) -> None:
        if unknown := set(ignored) - {"foreach", "fused"}:
            raise TypeError(f"tensord.torch takes no {unknown.pop()!r}")
        self._settings = {
            "algorithm": self._algorithm,
            "max_grad_norm": max_grad_norm,
            "check_finite": check_finite,
        }
        self._session = _Session(client or Client(), name)
        self._finalizer = weakref.finalize(self, self._session.close)
        defaults = dict(
            zip(GROUP_SETTINGS, (lr, betas, eps, weight_decay, amsgrad, maximize), strict=True)
        )
        super().__init__(params, {**defaults, "decoupled_weight_decay": self._algorithm == "adamw"})
        self._connect()

    def _connect(self) -> None:
        self._session.connect(self.param_groups, self._settings)
        self._sent_switches = self._switches()

    def _group_settings(self, keys: tuple[str, ...]) -> list[dict[str, Any]]:
        return [{key: group[key] for key in keys} for group in self.param_groups if group["params"]]

    def _switches(self) -> list[dict[str, bool]]:
        """The settings that a step's request cannot carry."""
        return self._group_settings(("amsgrad", "maximize"))

    @property
    def shares_memory(self) -> bool:
        """Whether the parameters are the daemon's own, so that nothing passes through the host."""
        return isinstance(self._session.link, DeviceLink)

    def close(self) -> None:
        """Gives the parameters memory of their own again, and frees what has no name."""
        self._finalizer()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._session.link:
            self._connect()

    def _step_parameters(self) -> dict[str, object]:
        parameters: dict[str, object] = {}
        for index, group in enumerate(group for group in self.param_groups if group["params"]):
            values = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
            for key, value in zip(
                ("lr", "beta1", "beta2", "eps", "weight_decay"), values, strict=True
            ):
                parameters[f"{key}.{index}"] = float(value)
        return parameters

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if not self._session.link:
            raise RuntimeError("this optimizer is closed")
        with torch.enable_grad():
            loss = closure() if closure else None
        if self._switches() != self._sent_switches:
            self._send_settings()
        with torch.no_grad():
            self._session.link.step(self._step_parameters())
        return loss

    def state_dict(self) -> dict[str, Any]:
        saved, _ = self._session.remote._raw_state()
        for name, param in self._session.params.items():
            if steps := int(saved[f"{name}.step"].bits()):
                moments = {
                    key: tensor_from(saved[f"{name}.{key}"])
                    for key in MOMENTS
                    if f"{name}.{key}" in saved
                }
                self.state[param] = {"step": torch.tensor(float(steps)), **moments}
        try:
            return dict(super().state_dict())
        finally:
            self.state.clear()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups = state_dict["param_groups"]
        decouples = self._algorithm == "adamw"
        if any(
            group["weight_decay"] and group.get("decoupled_weight_decay", decouples) != decouples
            for group in groups
        ):
            raise ValueError(
                "Adam and AdamW decay weights differently, and the state is the other's"
            )
        indices = [index for group in groups for index in group["params"]]
        state = {}
        for index, (name, param) in zip(indices, self._session.params.items(), strict=True):
            if saved := state_dict["state"].get(index):
                dtype = torch.promote_types(param.dtype, torch.float32)
                state[f"{name}.step"] = torch.tensor(int(saved["step"]))
                state.update(
                    {f"{name}.{key}": saved[key].to(dtype) for key in MOMENTS if key in saved}
                )
        self._session.remote.load_state(state)
        super().load_state_dict({**state_dict, "state": {}})
        self._send_settings()

    def _send_settings(self) -> None:
        self._session.remote.change(groups=self._group_settings(GROUP_SETTINGS))
        self._sent_switches = self._switches()


class AdamW(Adam):
    _algorithm = "adamw"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        **named: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **named)
