"""PyTorch's own optimizers, with the step and the state moved to the daemon."""

import atexit
import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ..client import Client
from ..errors import InvalidSettingError, TensordError
from ._rules import AdamRule, Rule, SgdRule
from ._state import LiveState
from ._stepper import Options, Stepper
from ._tensors import can_be_trained, is_held_elsewhere, state_dtype

_open: "weakref.WeakSet[_InDaemon]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for optimizer in list(_open):
        optimizer._close()


@dataclass
class _Uncast:
    """Gets a tensor past `load_state_dict`, which would round it to its parameter's type."""

    tensor: Tensor


class _InDaemon(torch.optim.Optimizer):
    state: Any
    param_groups: list[dict[str, Any]]
    _rule: Rule
    _stepper: Stepper | None  # a copy has none until it needs one

    def __init__(
        self,
        params: Any,
        *arguments: Any,
        max_grad_norm: float = 0,
        check_finite: bool = False,
        durable: bool = False,
        name: str | None = None,
        resume: Literal["daemon", "model"] | None = None,
        client: Client | None = None,
        **settings: Any,
    ) -> None:
        """Takes the arguments of PyTorch's optimizer, and these:

        `max_grad_norm` clips by one norm over all groups. `check_finite` refuses a step whose
        gradients are not finite. `durable` has each step on the daemon's disk before it returns.

        With a `name` the weights and the state outlast this process, and the next optimizer of that
        name takes them from the daemon. `resume="model"` keeps the model's weights instead. After a
        crash that may have lost steps, `resume` must be given.
        """
        self._begin_anew()
        if resume not in (None, "daemon", "model") or (resume and name is None):
            raise ValueError('resume is "daemon" or "model", and needs a name')
        try:
            super().__init__(params, *arguments, **settings)
        except ValueError as error:
            raise InvalidSettingError(str(error), "bad_parameter") from None
        for unsupported in "capturable", "differentiable":
            if any(group.get(unsupported) for group in self.param_groups):
                raise ValueError(f"a step in the daemon cannot be {unsupported}")
        # With `fused`, a GradScaler would leave the unscaling and the check to the step.
        self._step_supports_amp_scaling = False
        self._options = Options(client, max_grad_norm, check_finite, durable)
        self._start(name, resume)

    def _begin_anew(self) -> None:
        """Some code resets an optimizer by calling `__init__` or `__setstate__` again."""
        if "_stepper" in vars(self):
            self.close()
        self._stepper = None

    def _start(
        self, name: str | None = None, resume: Literal["daemon", "model"] | None = None
    ) -> Stepper:
        stepper = Stepper(self._rule, self._options, name, resume)
        for other in list(_open):
            # As when a notebook's cell is run again, and the variable still holds the former one.
            if other._stepper and other._stepper.identity == stepper.identity:
                other.close()
        try:
            state = self._own_state()
            stepper.open(self.param_groups, LiveState() if state is None else state)
            _open.add(self)
            self._stepper = stepper
        except BaseException:
            stepper.close()
            raise
        return stepper

    def _own_state(self) -> LiveState | None:
        """None if `state` is a mapping that somebody else holds too, and so cannot be replaced."""
        if type(self.state) is LiveState and self.state.source in (None, self._stepper):
            return self.state
        if is_held_elsewhere(self.__dict__, "state"):
            return None
        state = self.state = LiveState(self.state)
        return state

    @contextlib.contextmanager
    def _live_state(self) -> Iterator[LiveState]:
        if (state := self._own_state()) is not None:
            with state.lock:
                yield state
            return
        state = LiveState(self.state)
        try:
            yield state
        finally:
            self.state.update(state.items())

    @property
    def shares_memory(self) -> bool:
        """Whether the daemon is on the parameters' GPU, so that nothing passes through the host."""
        return bool(self._stepper and self._stepper.shares_memory)

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            if group.get("differentiable"):
                raise RuntimeError("a step in the daemon cannot be differentiable")
        stepper = self._stepper or self._start()
        if (state := self._own_state()) is not None:  # the usual case, by a shorter way
            with state.lock:
                stepper.step(self.param_groups, state)
        else:
            with self._live_state() as state:
                stepper.step(self.param_groups, state)
        return loss

    def recover(self) -> None:
        """Goes on after a StepsLostError, with the model's weights and the daemon's moments."""
        if self._stepper:
            with self._live_state() as state:
                self._stepper.recover(self.param_groups, state)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._stepper and self._stepper.is_named:  # its weights may be stored
            try:
                with self._live_state() as state:
                    self._stepper.follow(self.param_groups, state)
            except BaseException:
                self.param_groups.pop()
                raise

    def state_dict(self) -> dict[str, Any]:
        def take_snapshots(_: object, packed: dict[str, Any]) -> None:
            if isinstance(self.state, LiveState):
                packed["state"] = self.state.snapshots(packed["state"], self._rule.state_names)

        own = self._own_state()
        with (
            contextlib.nullcontext() if own is None else own.lock,
            self.register_state_dict_post_hook(take_snapshots, prepend=True),
        ):
            return dict(super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def protect(entry: Any) -> Any:
            if not isinstance(entry, dict):
                return entry
            ours = {
                name: _Uncast(entry[name])
                for name in self._rule.state_names
                if isinstance(entry.get(name), Tensor)
            }
            return {**entry, **ours}

        def protect_all(_: object, given: dict[str, Any]) -> dict[str, Any]:
            indices = {index for group in given["param_groups"] for index in group["params"]}
            state = {
                key: protect(entry) if key in indices else entry
                for key, entry in given["state"].items()
            }
            return {**given, "state": state}

        former = self.state, self.param_groups
        try:
            with self.register_load_state_dict_pre_hook(protect_all):
                super().load_state_dict(state_dict)
        except BaseException:
            self.state, self.param_groups = former
            raise

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no name, and state of its own in the same daemon."""
        return {**super().__getstate__(), "_options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_options" in state:
            self._begin_anew()
        else:  # it comes from load_state_dict
            for param, entry in state["state"].items():
                for name in self._rule.state_names if isinstance(entry, dict) else ():
                    if isinstance(entry.get(name), _Uncast):
                        entry[name] = _loaded(entry[name].tensor, param, name)
        super().__setstate__(state)

    def close(self) -> None:
        """Gives the parameters memory of their own again, and frees what has no name."""
        if self._stepper and not self._stepper.is_closed:
            with contextlib.suppress(TensordError, RuntimeError):
                if is_held_elsewhere(self.__dict__, "state"):
                    self.state.items()  # whoever holds it keeps the moments
            self._close()

    def _close(self) -> None:
        _open.discard(self)
        if self._stepper and self._stepper.is_named:
            with self._live_state() as state:
                self._stepper.close(self.param_groups, state)
        elif self._stepper:
            self._stepper.close()

    def __del__(self) -> None:
        if "_stepper" in vars(self):  # Lightning's wrapper is a subclass that only forwards
            self.close()


def _loaded(tensor: Tensor, param: Tensor, name: str) -> Tensor:
    """A copy, since the caller's checkpoint may stay in a variable."""
    if name == "step":
        return tensor.detach().clone()
    dtype = state_dtype(param.dtype) if can_be_trained(param) else tensor.dtype
    return tensor.detach().to(param.device, dtype, copy=True)


class Adam(_InDaemon, torch.optim.Adam):
    """As torch.optim.Adam."""

    _rule = AdamRule("adam")

    def __init__(
        self, params: Any, lr: Any = 1e-3, betas: Any = (0.9, 0.999), *others: Any, **named: Any
    ) -> None:
        betas = tuple(float(beta) if isinstance(beta, int) else beta for beta in betas)
        super().__init__(params, lr, betas, *others, **named)


class AdamW(Adam, torch.optim.AdamW):
    """As torch.optim.AdamW."""

    _rule = AdamRule("adamw")


class SGD(_InDaemon, torch.optim.SGD):
    """As torch.optim.SGD."""

    _rule = SgdRule("sgd")
