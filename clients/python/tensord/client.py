import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from . import _calls, _onnx, _safetensors
from ._arrays import Array, datatype_of, to_raw
from ._base_client import BaseClient
from ._calls import Store
from ._ignoring import Ignoring
from ._signatures import add_once
from ._transfers import dims_text
from ._transport import decode_json, encode_json, path_of, with_query
from .model import Model
from .optimizer import Optimizer, Params, definition_of
from .program import Program
from .tensor import Tensor, TensorInfo, list_tensors, name_of

Shape = int | Sequence[int]
Send = Callable[[str, Mapping[str, str]], None]  # takes a name, and its session's header


class Client(BaseClient):
    """A daemon's tensors, optimizers and ops. Threads may share one, and it survives fork().

    Every op is a method: `td.huber_loss(y_pred, y_true, delta=2)`. See `call`.
    """

    def checkpoint(self) -> None:
        """Returns once deferred changes are on disk too, and the log has nothing to replay."""
        self.request("POST", "/v2/checkpoint")

    def usage(self) -> dict[str, Any]:
        """This tenant's tensors, optimizers, models and sessions, with their bytes and ages."""
        return dict(self.request("GET", "/v2/usage"))

    def requests(self) -> list[dict[str, Any]]:
        """This tenant's calls that are waiting or running, oldest first."""
        return list(self.request("GET", "/v2/requests")["requests"])

    def cancel(self, request_id: str) -> None:
        """Stops the call with that `id` in `requests()`. Its caller gets the code "cancelled"."""
        self.request("DELETE", path_of("requests", request_id))

    def _write(self, name: Tensor | str | None, send: Send, if_absent: bool) -> Tensor:
        if name is None:
            return self.tensor(self._session.create(send))
        name = name_of(name, self)
        with Ignoring(lambda error: if_absent and error.status == 412):
            send(name, self._session.headers_to_write(name))
        return self.tensor(name)

    def put(
        self,
        name: Any = None,
        array: Any = None,
        *,
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Tensor:
        """`put(name, array)` creates or replaces a tensor, and `put(array)` makes the session's.

        With `if_absent`, one that exists is left as it is.
        """
        if array is None:
            if name is None or isinstance(name, str | Tensor):
                raise TypeError("put() needs an array")
            name, array = None, name
        raw = to_raw(array)

        def send(name: str, owner: Mapping[str, str]) -> None:
            self._transfers.put(name, raw, ttl, if_absent, owner)

        return self._write(name, send, if_absent)

    @overload
    def full(
        self,
        name: Tensor | str,
        shape: Shape,
        value: float = 0,
        dtype: Any = "f4",
        *,
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Tensor: ...

    @overload
    def full(
        self, shape: Shape, value: float = 0, dtype: Any = "f4", *, ttl: float | None = None
    ) -> Tensor: ...

    def full(self, *arguments: Any, **named: Any) -> Tensor:
        """As `put` of `np.full`, with nothing sent: `full([name,] shape, value=0, dtype="f4")`."""
        if "name" in named or (arguments and isinstance(arguments[0], str | Tensor | None)):
            return self._full(*arguments, **named)
        return self._full(None, *arguments, **named)

    def _full(
        self,
        name: Tensor | str | None,
        shape: Shape,
        value: float = 0,
        dtype: Any = "f4",
        *,
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Tensor:
        query = {
            "shape": dims_text(tuple(np.ravel(shape).tolist())),
            "datatype": datatype_of(dtype),
            "fill": encode_json(value),
            "ttl": ttl,
        }

        def send(name: str, owner: Mapping[str, str]) -> None:
            headers = {**owner, "If-None-Match": "*"} if if_absent else owner
            self.request("PUT", with_query(path_of("tensors", name), **query), headers=headers)

        return self._write(name, send, if_absent)

    def generator(self, name: Tensor | str | None = None, *, seed: int) -> Tensor:
        """The state that random ops draw from and advance. With no name, it is the session's."""
        return self.put(name, np.array([seed % 2**64, 0], np.uint64).view(np.int64))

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

    def delete_all(self, prefix: str) -> int:
        """Deletes all tensors whose names start so, or none. Returns how many there were."""
        return int(self.request("DELETE", with_query("/v2/tensors", prefix=prefix))["deleted"])

    def adam(
        self, name: Params | None = None, params: Params | None = None, **settings: object
    ) -> Optimizer:
        """`adam(name, params)`, or `adam(params)` for one that is the session's.

        `params` are tensors, or groups as in PyTorch. Repeating a named definition keeps the state.
        """
        return self._create_optimizer(name, params, _with_algorithm(settings, "adam"))

    def adamw(
        self, name: Params | None = None, params: Params | None = None, **settings: object
    ) -> Optimizer:
        return self._create_optimizer(name, params, _with_algorithm(settings, "adamw"))

    def sgd(
        self, name: Params | None = None, params: Params | None = None, **settings: object
    ) -> Optimizer:
        return self._create_optimizer(name, params, _with_algorithm(settings, "sgd"))

    def _create_optimizer(
        self, name: Params | None, params: Params | None, settings: Mapping[str, object]
    ) -> Optimizer:
        if params is None and not isinstance(name, str):
            name, params = None, name
        if params is None or not (name is None or isinstance(name, str)):
            raise TypeError(
                "an optimizer takes a list of tensors, with or without a name before it"
            )
        definition = definition_of(self, params, settings)

        def send(name: str, owner: Mapping[str, str]) -> None:
            self.request("PUT", path_of("optimizers", name), definition, owner)

        if name is None:
            return self.optimizer(self._session.create(send))
        send(name, {})
        return self.optimizer(name)

    def optimizer(self, name: str) -> Optimizer:
        return Optimizer(self, name)

    def optimizers(self) -> list[dict[str, Any]]:
        return list(self.request("GET", "/v2/optimizers")["optimizers"])

    def program(self) -> Program:
        return Program(self)

    def load(
        self,
        name: str,
        file: str | os.PathLike[str] | bytes,
        *,
        precision: str | None = None,
        batching: bool = True,
        keep: int | None = None,
    ) -> Model:
        """Loads an ONNX file, given as its path or its bytes. External data goes along.

        `precision` is "fp32", "tf32", "fp16" or "bf16". The newest `keep` versions are kept, by
        default three. Loading the same file with the same options again changes nothing.
        """
        body, headers = _onnx.upload_of(file)
        path = with_query(
            path_of("models", name),
            format="onnx",
            precision=precision,
            batching=None if batching else "false",
            keep=keep,
        )
        reply = self._transport.request("PUT", path, body, headers)
        return Model._described_by(self, decode_json(reply.body))

    def model(self, name: str) -> Model:
        """An ONNX model or a stored program that the daemon has."""
        return Model._named(self, name)

    def models(self) -> list[str]:
        index = self.request("POST", "/v2/repository/index")
        return list(dict.fromkeys(model["name"] for model in index if "version" in model))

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
