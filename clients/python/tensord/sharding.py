"""An optimizer whose parameters and state are spread over several daemons."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ._arrays import DTYPES, Array, Raw, to_raw
from ._transport import encode_json
from .client import Client
from .errors import ShardBehindError, TensordError
from .optimizer import Optimizer

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Shard:
    client: Client
    optimizer: Optimizer
    ranges: dict[str, tuple[int, int]]  # of each parameter's elements, in row-major order

    @property
    def prefix(self) -> str:
        return f"{self.optimizer.name}/"

    def pieces(self, tensors: Mapping[str, Raw]) -> dict[str, Raw]:
        pieces = {}
        for name, (start, end) in self.ranges.items():
            if raw := tensors.get(name):
                size = DTYPES[raw.datatype].itemsize
                pieces[self.prefix + name] = Raw(
                    raw.datatype, (end - start,), raw.data[start * size : end * size]
                )
        return pieces

    def behind(self, step: int, wanted: int) -> ShardBehindError:
        url = self.client.url
        return ShardBehindError(
            f"the shard at {url} is at step {step}, not {wanted}", "shard_behind"
        )


class ShardedOptimizer:
    """Cuts the parameters' elements into one even run for each daemon, and steps them in parallel.

    A step is atomic on each shard, not across them; repeating it completes one that was cut off.
    It can be pickled, and so handed to workers.
    """

    def __init__(
        self,
        daemons: Iterable[Client | str],
        name: str,
        params: Mapping[str, Any],
        **settings: object,
    ) -> None:
        """`params` are the starting values. Shards that exist already keep what they have."""
        if settings.get("max_grad_norm"):
            raise ValueError(
                "max_grad_norm would clip each shard by its own norm; clip the gradients first"
            )
        self._accumulates = settings.get("accumulate") not in (None, 1)
        clients = [each if isinstance(each, Client) else Client(each) for each in daemons]
        tensors = {key: to_raw(array) for key, array in params.items()}
        self._shapes = {key: raw.shape for key, raw in tensors.items()}
        sizes = {key: int(np.prod(shape)) for key, shape in self._shapes.items()}
        if min(sizes.values(), default=0) == 0 or not 0 < len(clients) <= sum(sizes.values()):
            raise ValueError("there must be a daemon, an element for each, and no empty parameter")
        self._shards = [
            _Shard(client, client.optimizer(name), _ranges(sizes, i, len(clients)))
            for i, client in enumerate(clients)
        ]

        self._label_shards()

        def create(shard: _Shard) -> None:
            client, pieces = shard.client, shard.pieces(tensors)
            for key, raw in pieces.items():
                if client.put(key, raw, if_absent=True).shape != raw.shape:
                    raise ValueError(f"{key!r} at {client.url} is no piece of these parameters")
            client._create_optimizer(name, list(pieces), settings)

        self._on_each(create)

    def _label_shards(self) -> None:
        """Pieces of one length look alike, so each daemon keeps a record of which it has."""
        layout = zlib.crc32(encode_json(sorted(self._shapes.items())))
        with contextlib.ExitStack() as undo:
            for index, shard in enumerate(self._shards):
                client, place = shard.client, [index, len(self._shards), layout]
                label = client.tensor(f"{shard.prefix}.shard")
                if not client.tensors(label.name):
                    undo.callback(label.delete)
                held = client.put(label, place, if_absent=True).numpy().tolist()
                if held[:2] != place[:2]:
                    raise ValueError(
                        f"{client.url} has shard {held[0]} of {held[1]}, not {index} of "
                        f"{place[1]}: list the same daemons in the same order, each once"
                    )
                if held != place:
                    raise ValueError(f"the shard at {client.url} was cut from other parameters")
            undo.pop_all()

    def _on_each(self, action: Callable[[_Shard], Result]) -> list[Result]:
        with ThreadPoolExecutor(len(self._shards)) as pool:
            return list(pool.map(action, self._shards))

    def steps(self) -> list[int]:
        return self._on_each(lambda shard: int(shard.optimizer.info()["step"]))

    def step(self, gradients: Mapping[str, Any], step: int, **parameters: object) -> None:
        """Takes each shard from `step` to the next, or with `accumulate` submits to that round.

        A shard that has already had it is left alone. A round knows that by the `worker`.
        """
        if self._accumulates and parameters.get("worker") is None:
            raise TypeError("under accumulate, name the worker, or a repeat would count twice")
        if "outputs" in parameters:
            raise TypeError("a sharded step has no outputs: call parameters()")
        tensors = {key: to_raw(array) for key, array in gradients.items()}
        for key, raw in tensors.items():
            if raw.shape != self._shapes.get(key):
                raise ValueError(f"there is no parameter {key!r} of shape {raw.shape}")
        self._wait(step, 0)

        def submit(shard: _Shard) -> None:
            try:
                shard.optimizer.step(shard.pieces(tensors), expected_step=step, **parameters)  # type: ignore[arg-type]
            except TensordError as error:
                if error.code not in ("already_applied", "step_mismatch"):
                    error.message = (
                        f"on the shard at {shard.client.url}, {error.message}; "
                        f"any other may have taken step {step}"
                    )
                    raise
                if (reached := shard.optimizer.info()["step"]) < step:
                    raise shard.behind(reached, step) from error

        self._on_each(submit)

    def _wait(self, step: int, timeout: float) -> None:
        def wait(shard: _Shard) -> None:
            try:
                shard.optimizer.wait(step, timeout)
            except TimeoutError:
                raise shard.behind(shard.optimizer.info()["step"], step) from None

        self._on_each(wait)

    def parameters(self, timeout: float = 30) -> tuple[int, dict[str, Array]]:
        """One step, and the parameters at it. A shard that stays behind is an error."""
        while True:
            step = max(self.steps())
            self._wait(step, timeout)
            pieces = self._on_each(lambda shard: shard.client.get_all(shard.prefix))
            if set(self.steps()) == {step}:
                return step, {
                    key: np.concatenate([each[key] for each in pieces if key in each]).reshape(
                        shape
                    )
                    for key, shape in self._shapes.items()
                }


def _ranges(sizes: Mapping[str, int], shard: int, shards: int) -> dict[str, tuple[int, int]]:
    total = sum(sizes.values())
    start, end = total * shard // shards, total * (shard + 1) // shards
    ranges = {}
    for name in sorted(sizes):
        if start < sizes[name] and end > 0:
            ranges[name] = (max(start, 0), min(end, sizes[name]))
        start, end = start - sizes[name], end - sizes[name]
    return ranges
