import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import _inference, _safetensors
from ._arrays import Array, Raw, datatype_of, to_raw
from ._shared_memory import SharedMemory
from ._signatures import Signature, names_in, op_signatures
from ._transfers import Transfers, dims_text
from ._transport import Transport, decode_json, encode_json, path_of, with_query
from .errors import TensordError
from .optimizer import Optimizer, Params, definition_of
from .outputs import one_or_all
from .program import Model, Program
from .tensor import Tensor, TensorInfo, name_of, one_or_many

Store = Tensor | str | Mapping[str, Tensor | str] | None


class Client:
    """A daemon's tensors, optimizers and ops. Threads may share one, and it survives fork().

    Every op is a method: `td.huber_loss(y_pred, y_true, delta=2)`. See `call`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | None = None,
        timeout: float | None = 300,
        attempts: int = 4,
        connections: int = 4,
        shared_memory: bool = True,
    ) -> None:
        """The first three default to $TENSORD_URL, $TENSORD_TOKEN and $TENSORD_CA_FILE.

        `timeout` is the seconds of silence after which a request is given up. `attempts` are made
        if a connection fails or the daemon is busy. A large tensor travels over `connections`.
        """
        if attempts < 1 or connections < 1:
            raise ValueError("attempts and connections must be at least 1")
        url = url or os.environ.get("TENSORD_URL") or "http://127.0.0.1:8000"
        token = token or os.environ.get("TENSORD_TOKEN")
        ca_file = ca_file or os.environ.get("TENSORD_CA_FILE") or None
        self._again = partial(
            Client,
            url,
            token,
            ca_file=ca_file,
            timeout=timeout,
            attempts=attempts,
            connections=connections,
            shared_memory=shared_memory,
        )
        self._transport = Transport(url, token, ca_file, timeout, attempts)
        self._shared = SharedMemory(self._transport, shared_memory)
        self._transfers = Transfers(self._transport, self._shared, connections)
        self._signatures: dict[str, Signature] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """A copy in another process has the same token, and expects the same epoch."""
        return self._again, (), {"epoch": self.epoch}

    def __setstate__(self, state: Mapping[str, str]) -> None:
        self._transport.epoch = state["epoch"]

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._transport.clearing_up():
            self._shared.close()
        self._transport.close()

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def epoch(self) -> str:
        """It changes when a restart may have lost state. Empty before the first reply."""
        return self._transport.epoch

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Reaches any route. Bytes go and come as they are, and all else as JSON."""
        if body is not None and not isinstance(body, bytes | bytearray | memoryview):
            body = encode_json(body)
        elif isinstance(body, memoryview) and len(body) != body.nbytes:
            body = body.tobytes()
        response = self._transport.request(method, path, [body] if body else [], headers)
        is_json = response.body and response.headers.get("content-type") == "application/json"
        return decode_json(response.body) if is_json else bytes(response.body)

    def info(self) -> dict[str, Any]:
        """The daemon's version and device, and this tenant's memory."""
        return dict(self.request("GET", "/v2"))

    def checkpoint(self) -> None:
        """Returns once all that was acknowledged is on disk."""
        self.request("POST", "/v2/checkpoint")

    def put(
        self, name: Tensor | str, array: Any, *, ttl: float | None = None, if_absent: bool = False
    ) -> Tensor:
        """Creates or replaces a tensor. With `if_absent`, one that exists is left as it is."""
        with _tolerating(412 if if_absent else None):
            self._transfers.put(name_of(name), to_raw(array), ttl, if_absent)
        return self.tensor(name_of(name))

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
        return self._transfers.get(name_of(name)).numpy()

    def tensor(self, name: str) -> Tensor:
        return Tensor(self, name)

    def tensors(self, prefix: str = "") -> list[TensorInfo]:
        listed = self.request("GET", with_query("/v2/tensors", prefix=prefix))["tensors"]
        return [TensorInfo(t["name"], t["datatype"], tuple(t["shape"]), t["bytes"]) for t in listed]

    def put_all(self, arrays: Mapping[str, Any], prefix: str = "") -> dict[str, Tensor]:
        """Stores them all in one step, or none."""
        file = _safetensors.encode({name: to_raw(array) for name, array in arrays.items()})
        self._transport.request("POST", with_query("/v2/tensors", prefix=prefix), file)
        return {name: self.tensor(prefix + name) for name in arrays}

    def get_all(self, prefix: str = "") -> dict[str, Array]:
        """The tensors whose names start so, as they were at one moment, without the prefix."""
        return {
            name.removeprefix(prefix): raw.numpy() for name, raw in self._get_all(prefix).items()
        }

    def _get_all(self, prefix: str) -> dict[str, Raw]:
        path = with_query("/v2/tensors", prefix=prefix, format="safetensors")
        return _safetensors.decode(self._transport.request("GET", path).body)[0]

    def adam(self, name: str, params: Params, **settings: object) -> Optimizer:
        """`params` are tensors, or groups as in PyTorch. Repeating a definition keeps the state."""
        return self._create_optimizer(name, params, {"algorithm": "adam", **settings})

    def adamw(self, name: str, params: Params, **settings: object) -> Optimizer:
        return self._create_optimizer(name, params, {"algorithm": "adamw", **settings})

    def sgd(self, name: str, params: Params, **settings: object) -> Optimizer:
        return self._create_optimizer(name, params, {"algorithm": "sgd", **settings})

    def _create_optimizer(
        self, name: str, params: Params, settings: Mapping[str, object]
    ) -> Optimizer:
        self.request("PUT", path_of("optimizers", name), {**settings, **definition_of(params)})
        return self.optimizer(name)

    def optimizer(self, name: str) -> Optimizer:
        return Optimizer(self, name)

    def optimizers(self) -> list[dict[str, Any]]:
        return list(self.request("GET", "/v2/optimizers")["optimizers"])

    def program(self) -> Program:
        return Program(self)

    def model(self, name: str) -> Model:
        """A stored program."""
        metadata = self.request("GET", path_of("models", name))
        return Model(
            self, Signature(name, names_in(metadata["inputs"]), names_in(metadata["outputs"]))
        )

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
        return self._call(self._signature(op), inputs, named, store, outputs)

    def _call(
        self,
        signature: Signature,
        positional: Sequence[object],
        named: Mapping[str, object],
        store: Store,
        outputs: Sequence[str],
    ) -> Any:
        inputs, parameters = signature.bind(positional, named)
        if store is not None and not isinstance(store, Mapping):
            if len(signature.outputs) != 1:
                raise TypeError(f"store must map some of {', '.join(signature.outputs)} to names")
            store = {signature.outputs[0]: store}
        stored = {}
        for port, name in store.items() if store else ():
            stored[port] = self.tensor(name_of(name))
            parameters[f"store.{port}"] = stored[port].name
        path = path_of("models", signature.name, "/infer")
        listed = {"outputs": one_or_many(outputs)} if outputs else {}
        results: dict[str, Any] = self._infer(path, inputs, parameters, **listed)[0]
        if stored and not outputs:
            both = {**stored, **results}
            results = {port: both[port] for port in signature.outputs if port in both}
        return one_or_all(results)

    def _infer(
        self,
        path: str,
        inputs: Mapping[str, object],
        parameters: Mapping[str, object],
        **rest: object,
    ) -> tuple[dict[str, Any], Mapping[str, Any]]:
        outputs, outcome = _inference.infer(
            self._transport, self._shared, path, inputs, parameters, **rest
        )
        return {name: raw.numpy()[()] for name, raw in outputs.items()}, outcome

    def _ops(self) -> dict[str, Signature]:
        if not self._signatures:
            self._signatures = op_signatures(self.request("GET", "/v2/ops")["ops"])
        return self._signatures

    def _signature(self, op: str) -> Signature:
        if op.startswith("_") or op not in self._ops():
            raise AttributeError(f"tensord has no op {op!r}")
        return self._signatures[op]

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


@contextlib.contextmanager
def _tolerating(status: int | None) -> Iterator[None]:
    try:
        yield
    except TensordError as error:
        if error.status != status:
            raise
