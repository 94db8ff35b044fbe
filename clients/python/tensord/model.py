from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._base_client import BaseClient
from ._calls import Store, call, profile
from ._checking import ValueType
from ._signatures import Signature, names_in, with_mapping_spread
from ._transport import path_of, with_query
from .errors import TensordError
from .tensor import Tensor, name_of, one_or_many


def _route_of(version: int | None) -> str:
    return "" if version is None else f"/versions/{version}"


@dataclass(frozen=True, repr=False)
class Model:
    """An ONNX model, an adapter or a stored program, which is called as an op is."""

    client: BaseClient
    _signature: Signature
    _inputs: Mapping[str, ValueType] = field(compare=False)
    _version: int | None = None

    @staticmethod
    def _described_by(
        client: BaseClient, metadata: Mapping[str, Any], version: int | None = None
    ) -> "Model":
        inputs = {
            port["name"]: ValueType(port["datatype"], tuple(port["shape"]))
            for port in metadata["inputs"]
        }
        route = f"{_route_of(version)}/infer"
        outputs = names_in(metadata["outputs"])
        signature = Signature(metadata["name"], tuple(inputs), outputs, route=route)
        return Model(client, signature, inputs, version)

    @staticmethod
    def _named(client: BaseClient, name: str, version: int | None = None) -> "Model":
        metadata = client.request("GET", path_of("models", name, _route_of(version)))
        return Model._described_by(client, metadata, version)

    def __repr__(self) -> str:
        pinned = "" if self._version is None else f".version({self._version})"
        return f"Model({self.name!r}){pinned}"

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._signature.outputs

    def __call__(
        self, /, *inputs: object, store: Store = None, outputs: Sequence[str] = (), **named: object
    ) -> Any:
        """Takes its inputs in order, by name, or as one mapping."""
        arguments = with_mapping_spread(inputs, named)
        try:
            return call(self.client, self._signature, *arguments, store, outputs)
        except TensordError as error:
            self._signature.explain_unknown_name(error)
            raise

    def profile(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """Calls it, and returns its time in the queue and that of each kernel."""
        return profile(self.client, self._signature, *with_mapping_spread(inputs, named))

    def info(self) -> dict[str, Any]:
        """Its metadata as it is now: versions, precision, and the ports' types and shapes."""
        return dict(self.client.request("GET", path_of("models", self.name)))

    @property
    def weights(self) -> list[Tensor]:
        """The working weights. Callers see a change to them only after `publish`."""
        return [Tensor(self.client, name) for name in self.info().get("weights", ())]

    def named_weights(self) -> list[tuple[str, Tensor]]:
        """Each with its name in the module that was exported, even if the file renames it.

        It has the file's layout, in which a renamed matrix is usually the module's transposed.
        """
        info = self.info()
        pairs = zip(info.get("parameter_names", ()), info.get("weights", ()), strict=True)
        return [(parameter, Tensor(self.client, name)) for parameter, name in pairs]

    @property
    def versions(self) -> list[int]:
        """Oldest first."""
        return [int(version) for version in self.info()["versions"]]

    def version(self, number: int) -> "Model":
        """That version, to call or delete. Otherwise each call gets the newest."""
        return Model._named(self.client, self.name, int(number))

    def publish(self) -> int:
        """Makes the working weights the next version, and returns its number."""
        if self._version is not None:
            raise ValueError(f"{self!r} is published: to serve it again, delete the newer versions")
        return int(
            self.client.request("POST", path_of("models", self.name, "/versions"))["version"]
        )

    def adapter(
        self,
        name: str,
        *,
        rank: int = 8,
        alpha: float | None = None,
        targets: Tensor | str | Iterable[Tensor | str] | None = None,
        seed: int = 0,
        version: int | None = None,
        keep: int | None = None,
    ) -> "Model":
        """Makes a model in which each target matrix gains alpha / rank * B @ A.

        Those are its only weights: it shares the rest with one version of this model, by default
        the newest. `alpha` defaults to the rank, and `targets` to all matrices that are multiplied
        by activations. A target is a weight, or a part of the names in `named_weights`, such as
        "query" or "layer.5". Making the same adapter again changes nothing.
        """
        definition: dict[str, object] = {
            "base": self.name,
            "version": self._version if version is None else version,
            "rank": rank,
            "alpha": alpha,
            "seed": seed,
            "keep": keep,
        }
        if targets is not None:
            definition["targets"] = [name_of(each, self.client) for each in one_or_many(targets)]
        metadata = self.client.request("PUT", path_of("models", name), definition)
        return Model._described_by(self.client, metadata)

    def export(self) -> bytes:
        """The newest version, or after `version` that one, as the bytes of an ONNX file."""
        path = with_query(path_of("models", self.name, _route_of(self._version)), format="onnx")
        return bytes(self.client._transport.request("GET", path).body)

    def unload(self) -> None:
        """Stops serving it until `load`. Its weights and versions stay."""
        self.client.request("POST", path_of("repository/models", self.name, "/unload"))

    def load(self) -> None:
        self.client.request("POST", path_of("repository/models", self.name, "/load"))

    def delete(self) -> None:
        """Deletes the model with its weights; after `version`, only that version."""
        self.client.request("DELETE", path_of("models", self.name, _route_of(self._version)))
