import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import _calls, _safetensors
from ._arrays import Array, datatype_of, to_raw
from ._base_client import BaseClient
from ._calls import Store
from ._signatures import add_once
from ._transfers import dims_text
from ._transport import encode_json, path_of, with_query
from .errors import TensordError
from .model import Model
from .optimizer import Optimizer, Params, definition_of
from .program import Program
from .tensor import Tensor, TensorInfo, list_tensors, name_of


class Client(BaseClient):
    """A daemon's tensors, optimizers and ops. Threads may share one, and it survives fork().

    Every op is a method: `td.huber_loss(y_pred, y_true, delta=2)`. See `call`.
    """

    def checkpoint(self) -> None:
        """Returns once deferred changes are on disk too, and the log has nothing to replay."""
        self.request("POST", "/v2/checkpoint")

    def put(
        self, name: Tensor | str, array: Any, *, ttl: float | None = None, if_absent: bool = False
    ) -> Tensor:
        """Creates or replaces a tensor. With `if_absent`, one that exists is left as it is."""
        name = name_of(name, self)
        with _tolerating(412 if if_absent else None):
            self._transfers.put(name, to_raw(array), ttl, if_absent)
        return self.tensor(name)

    def full(
        self,
        name: str,
        shape: int | Sequence[int],
        value: float = 0,
        dtype: Any = "f4",
        *,
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Tensor:
        """As `put` of `np.full`, with nothing sent."""
        dims = dims_text(tuple(np.ravel(shape).tolist()))
        path = with_query(
            path_of("tensors", name),
            shape=dims,
            datatype=datatype_of(dtype),
            fill=encode_json(value),
            ttl=ttl,
        )
        with _tolerating(412 if if_absent else None):
            self.request("PUT", path, headers={"If-None-Match": "*"} if if_absent else None)
        return self.tensor(name)

    def get(self, name: Tensor | str) -> Array:
        return self._transfers.get(name_of(name, self)).numpy()

    def tensor(self, name: str) -> Tensor:
        return Tensor(self, name)

    def tensors(self, prefix: str = "") -> list[TensorInfo]:
        return list_tensors(self, prefix)

    def put_all(self, arrays: Mapping[str, Any], prefix: str = "") -> dict[str, Tensor]:
        """Stores them all in one step, or none."""
        file = _safetensors.encode({name: to_raw(array) for name, array in arrays.items()})
        self._transport.request("POST", with_query("/v2/tensors", prefix=prefix), file)
        return {name: self.tensor(prefix + name) for name in arrays}

    def get_all(self, prefix: str = "") -> dict[str, Array]:
        """The tensors whose names start so, as they were at one moment, without the prefix."""
        path = with_query("/v2/tensors", prefix=prefix, format="safetensors")
        tensors, _ = _safetensors.decode(self._transport.request("GET", path).body)
        return {name.removeprefix(prefix): raw.numpy() for name, raw in tensors.items()}

    def adam(self, name: str, params: Params, **settings: object) -> Optimizer:
        """`params` are tensors, or groups as in PyTorch. Repeating a definition keeps the state."""
        return self._create_optimizer(name, params, _with_algorithm(settings, "adam"))

    def adamw(self, name: str, params: Params, **settings: object) -> Optimizer:
        return self._create_optimizer(name, params, _with_algorithm(settings, "adamw"))

    def sgd(self, name: str, params: Params, **settings: object) -> Optimizer:
        return self._create_optimizer(name, params, _with_algorithm(settings, "sgd"))

    def _create_optimizer(
        self, name: str, params: Params, settings: Mapping[str, object]
    ) -> Optimizer:
        self.request("PUT", path_of("optimizers", name), definition_of(self, params, settings))
        return self.optimizer(name)

    def optimizer(self, name: str) -> Optimizer:
        return Optimizer(self, name)

    def optimizers(self) -> list[dict[str, Any]]:
        return list(self.request("GET", "/v2/optimizers")["optimizers"])

    def program(self) -> Program:
        return Program(self)

    def model(self, name: str) -> Model:
        """A stored program."""
        return Model._described_by(self, self.request("GET", path_of("models", name)))

    def models(self) -> list[str]:
        return [model["name"] for model in self.request("POST", "/v2/repository/index")]

    def call(
        self,
        op: str,
        /,
        *inputs: object,
        store: Store = None,
        outputs: Sequence[str] = (),
        **named: object,
    ) -> Any:
        """Takes inputs in order or by name, and parameters by name.

        An input is an array, a Tensor or its name, or plain numbers. `store` keeps outputs in the
        daemon, and gives their Tensors. One result comes alone, and several as Outputs.
        """
        return _calls.call(self, self._signature(op), inputs, named, store, outputs)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        signature = self._signature(op)
        method = partial(self.call, op)
        method.__doc__ = (
            f"{op}({', '.join(signature.inputs + signature.parameters)}): {signature.summary}"
        )
        self.__dict__[op] = method
        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._ops()]


connect = Client


def _with_algorithm(settings: dict[str, object], algorithm: str) -> dict[str, object]:
    if settings.get("algorithm") != algorithm:
        add_once(settings, "algorithm", algorithm)
    return settings


@contextlib.contextmanager
def _tolerating(status: int | None) -> Iterator[None]:
    try:
        yield
    except TensordError as error:
        if error.status != status:
            raise
