"""Calls of ops, programs and optimizers, from Python's arguments to its results."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _inference
from ._base_client import BaseClient
from ._signatures import Signature, add_once
from ._transport import header_lines, path_of
from .outputs import one_or_all
from .tensor import Tensor, name_of, one_or_many

Store = Tensor | str | Mapping[str, Tensor | str] | None


def infer(
    client: BaseClient,
    path: str,
    inputs: Mapping[str, object],
    ending: bytes,
    written: Sequence[str] = (),
    spins: float = 0,
) -> _inference.Reply:
    """As _inference.infer, where an input may also be a Tensor. It may create `written`."""
    by_name = {
        port: name_of(value, client) if isinstance(value, Tensor) else value
        for port, value in inputs.items()
    }
    lines = header_lines(client._session.headers_to_write(*written)) if written else ""
    return _inference.infer(client._transport, client._shared, path, by_name, ending, lines, spins)


def stored_names(parameters: Mapping[str, object]) -> list[str]:
    return [
        name
        for key, name in parameters.items()
        if key.startswith("store.") and isinstance(name, str)
    ]


def call(
    client: BaseClient,
    signature: Signature,
    positional: Sequence[object],
    named: Mapping[str, object],
    store: Store,
    outputs: Sequence[str],
) -> Any:
    path = path_of("models", signature.name, signature.route)
    if not (positional or named or outputs) and store is None:
        # A training step on resident data, which is short enough for the rest to show.
        return one_or_all(_inference.send(client._transport, path, _inference.BARE).arrays())
    inputs, parameters = signature.bind(positional, named)
    stored = {} if store is None else _stored_tensors(client, signature, store)
    for port, tensor in stored.items():
        add_once(parameters, f"store.{port}", tensor.name)
    ending = _inference.ending_of(parameters, one_or_many(outputs) if outputs else ())
    results: dict[str, Any] = infer(client, path, inputs, ending, stored_names(parameters)).arrays()
    if stored and not outputs:
        both = {**stored, **results}
        results = {port: both[port] for port in signature.outputs if port in both}
    return one_or_all(results)


def profile(
    client: BaseClient,
    signature: Signature,
    positional: Sequence[object],
    named: Mapping[str, object],
) -> dict[str, Any]:
    inputs, parameters = signature.bind(positional, named)
    ending = _inference.ending_of({**parameters, "profile": True})
    path = path_of("models", signature.name, signature.route)
    return infer(client, path, inputs, ending, stored_names(parameters)).profile()


def _stored_tensors(
    client: BaseClient, signature: Signature, store: Tensor | str | Mapping[str, Tensor | str]
) -> dict[str, Tensor]:
    if not isinstance(store, Mapping):
        if len(signature.outputs) != 1:
            raise TypeError(f"store must map some of {', '.join(signature.outputs)} to names")
        store = {signature.outputs[0]: store}
    return {port: Tensor(client, name_of(name, client)) for port, name in store.items()}
