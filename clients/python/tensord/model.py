from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._base_client import BaseClient
from ._calls import Store, call, profile
from ._signatures import Signature, names_in
from ._transport import path_of


@dataclass(frozen=True)
class Model:
    """A stored program, which is called as an op is."""

    client: BaseClient
    _signature: Signature

    @staticmethod
    def _described_by(client: BaseClient, metadata: Mapping[str, Any]) -> "Model":
        inputs, outputs = names_in(metadata["inputs"]), names_in(metadata["outputs"])
        return Model(client, Signature(metadata["name"], inputs, outputs))

    @property
    def name(self) -> str:
        return self._signature.name

    def __call__(
        self, /, *inputs: object, store: Store = None, outputs: Sequence[str] = (), **named: object
    ) -> Any:
        return call(self.client, self._signature, inputs, named, store, outputs)

    def profile(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """Calls it, and returns its time in the queue and that of each kernel."""
        return profile(self.client, self._signature, inputs, named)

    def delete(self) -> None:
        self.client.request("DELETE", path_of("models", self.name))
