from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import DTYPES, Array, to_raw
from ._base_client import BaseClient
from ._transport import path_of, with_query
from .errors import TensordError


@dataclass(frozen=True)
class TensorInfo:
    name: str
    datatype: str
    shape: tuple[int, ...]
    nbytes: int


@dataclass(frozen=True, repr=False)
class Tensor:
    """The name of a tensor in the daemon. It holds no data, so each read is of the present."""

    client: BaseClient
    name: str

    def __repr__(self) -> str:
        return f"Tensor({self.name!r})"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"a Tensor has no {name!r}; to compute with it in a program, use p.value(tensor)"
            )

    def numpy(self) -> Array:
        return self.client._transfers.get(self.name).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a resident tensor can only be copied")
        return np.asarray(self.numpy(), dtype)

    def info(self) -> TensorInfo:
        for info in list_tensors(self.client, self.name):
            if info.name == self.name:
                return info
        raise TensordError(f"there is no tensor {self.name!r}", "not_found", 404)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info().shape

    @property
    def datatype(self) -> str:
        return self.info().datatype

    def patch(self, array: Any, start: int = 0) -> None:
        """Overwrites elements from `start` on, counted in row-major order."""
        raw, datatype = to_raw(array), self.datatype
        if raw.datatype != datatype:
            raise TypeError(f"the array is {raw.datatype}, and {self!r} is {datatype}")
        offset = start * DTYPES[datatype].itemsize
        self.client.request("PATCH", path_of("tensors", self.name, f"?offset={offset}"), raw.data)

    def move(self, name: str) -> "Tensor":
        self.client.request("POST", path_of("tensors", self.name, "/move"), {"to": name})
        return Tensor(self.client, name)

    def delete(self) -> None:
        self.client.request("DELETE", path_of("tensors", self.name))

    def export(self) -> dict[str, Any]:
        """Its CUDA IPC handle, for a process on the same machine."""
        return dict(self.client.request("POST", path_of("tensors", self.name, "/export")))

    def release(self) -> None:
        self.client.request("DELETE", path_of("tensors", self.name, "/export"))


def list_tensors(client: BaseClient, prefix: str) -> list[TensorInfo]:
    listed = client.request("GET", with_query("/v2/tensors", prefix=prefix))["tensors"]
    return [TensorInfo(t["name"], t["datatype"], tuple(t["shape"]), t["bytes"]) for t in listed]


def name_of(tensor: Tensor | str, client: BaseClient) -> str:
    """Its name in a request of that client's."""
    if isinstance(tensor, str):
        return tensor
    if isinstance(tensor, Tensor):
        if tensor.client is not client:
            client._check_shares_names(tensor.client, tensor)
        return tensor.name
    raise TypeError(f"a Tensor from put(), or its name, is needed here: {type(tensor).__name__}")


def one_or_many(given: Tensor | Iterable[Any]) -> list[Any]:
    """A name, a Tensor or a group may stand alone, though the first and last are iterable."""
    return [given] if isinstance(given, str | Tensor | Mapping) else list(given)
