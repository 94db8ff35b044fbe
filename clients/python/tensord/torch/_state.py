"""`optimizer.state`, whose moments stay in the daemon until somebody looks.

An entry is either *away*, when the daemon has its moments and the dict here lacks them, or here,
when the dict is the truth. Looking brings it here. The next step sends it, and then puts it away
again, unless the caller still holds the dict or one of its tensors. Such an entry is sent before
every step and updated in place after it, which is all that PyTorch's could be seen to do.

Another thread's look waits for the step. A signal handler's can come between any two of its lines.
"""

import threading
import weakref
from collections import defaultdict
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any, Protocol

from torch import Tensor

from ._tensors import is_aliased, is_held_elsewhere


class Source(Protocol):
    def conclude(self) -> None:
        """Brings a step that was interrupted to its end, if there is one."""

    def fetch(self, params: list[Tensor]) -> list[dict[str, Tensor]]: ...


class LiveState(defaultdict[Any, Any]):  # noqa: PLW1641 (a dict has no hash)
    def __init__(self, entries: Mapping[Any, Any] | None = None) -> None:
        super().__init__(dict)
        self.lock = threading.RLock()  # held for a look, and for a step
        self.source: Source | None = None
        self.away: set[Tensor] = set()
        self.is_touched = True  # some entry may differ from the daemon's
        self._snapshots: dict[Any, list[weakref.ref[Tensor]]] = {}
        if entries:
            dict.update(self, entries.items())

    def _look(self, keys: Iterable[Any] = ()) -> None:
        with self.lock:
            if self.source:
                self.source.conclude()
            self.is_touched = True
            if self.source and (params := [key for key in keys if key in self.away]):
                self.fill(params, self.source.fetch(params))

    def __getitem__(self, key: Any) -> Any:
        with self.lock:
            self._look([key])
            return super().__getitem__(key)

    def __setitem__(self, key: Any, entry: Any) -> None:
        with self.lock:
            self._look()
            self.away.discard(key)
            super().__setitem__(key, entry)

    def __delitem__(self, key: Any) -> None:
        with self.lock:
            self._look()
            self.away.discard(key)
            super().__delitem__(key)

    def clear(self) -> None:
        with self.lock:
            self._look()
            self.away.clear()
            super().clear()

    def get(self, key: Any, default: Any = None) -> Any:
        with self.lock:
            self._look([key])
            return super().get(key, default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        with self.lock:
            self._look([key])
            return super().setdefault(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        with self.lock:
            self._look([key])
            return super().pop(key, *default)

    def popitem(self) -> tuple[Any, Any]:
        with self.lock:
            self._look(list(self)[-1:])
            return super().popitem()

    def update(self, *others: Any, **named: Any) -> None:
        MutableMapping.update(self, *others, **named)

    def values(self) -> Any:
        self._look(self)
        return ValuesView(self)

    def items(self) -> Any:
        self._look(self)
        return ItemsView(self)

    def __iter__(self) -> Iterator[Any]:
        """With this overridden, `dict(state)` asks for each entry, and does not copy the table."""
        return super().__iter__()

    def copy(self) -> Any:
        return defaultdict(dict, self.items())

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return defaultdict, (dict,), None, None, iter(self.items())

    def __eq__(self, other: object) -> bool:
        return bool(self.copy() == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.copy()

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __repr__(self) -> str:
        return repr(self.copy())

    # The rest is for the optimizer, and is no look.

    def peek(self, param: Tensor) -> Mapping[str, Any]:
        return dict.get(self, param) or {}

    def fill(self, params: Iterable[Tensor], entries: Iterable[Mapping[str, Tensor]]) -> None:
        self.is_touched = True
        for param, entry in zip(params, entries, strict=True):
            dict.__getitem__(self, param).update(entry)
            self.away.discard(param)

    def is_held(self, param: Tensor, names: Iterable[str]) -> bool:
        """Whether the caller could read or write these values of the entry without a look."""
        if param not in self:
            return False
        self._separate_snapshots(param)
        if is_held_elsewhere(self, param):
            return True
        entry = dict.__getitem__(self, param)
        return any(
            is_held_elsewhere(entry, name) or is_aliased(entry[name])
            for name in names
            if isinstance(entry.get(name), Tensor)
        )

    def put_away(self, param: Tensor, names: Iterable[str]) -> None:
        entry = dict.setdefault(self, param, {})
        self.away.add(param)
        for name in names:
            entry.pop(name, None)
            self.away.add(param)  # a signal handler may have looked

    def forget(self, param: Tensor) -> None:
        """Drops an entry that is away, when the daemon has lost it."""
        if param in self.away and not self.peek(param):
            dict.pop(self, param, None)
        self.away.discard(param)

    def refresh(self, param: Tensor, fresh: Mapping[str, Tensor], names: Iterable[str]) -> None:
        entry = dict.__getitem__(self, param)
        for name in names:
            former = entry.get(name)
            if name not in fresh:
                entry.pop(name, None)
            elif isinstance(former, Tensor) and (
                name == "step" or (former.shape == fresh[name].shape and not former.is_sparse)
            ):
                former.copy_(fresh[name])
            else:
                entry[name] = fresh[name]

    def snapshots(self, packed: Mapping[Any, Any], names: Iterable[str]) -> dict[Any, Any]:
        """Entries for a `state_dict`. They share their memory with ours until the next step.

        A checkpoint that stays in a variable would otherwise slow down every later step.
        """
        keys = {id(entry): key for key, entry in dict.items(self)}
        snapshots = dict(packed)
        for index, entry in packed.items():
            if id(entry) in keys and isinstance(entry, dict):
                aliases = {
                    name: entry[name].detach()
                    for name in names
                    if isinstance(entry.get(name), Tensor)
                }
                lent = self._snapshots.setdefault(keys[id(entry)], [])
                lent[:] = [each for each in lent if each() is not None]
                lent.extend(map(weakref.ref, aliases.values()))
                snapshots[index] = {**entry, **aliases}
        return snapshots

    def _separate_snapshots(self, param: Tensor) -> None:
        for reference in self._snapshots.pop(param, ()):
            if (alias := reference()) is not None:
                alias.data = alias.clone()
