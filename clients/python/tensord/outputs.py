from collections.abc import Iterator, Mapping
from typing import Any


class Outputs:
    """Several results: they unpack in order, and are found by name or as attributes."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self.named = dict(named)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.named.values())

    def __len__(self) -> int:
        return len(self.named)

    def __getitem__(self, key: str | int) -> Any:
        return self.named[key] if isinstance(key, str) else list(self)[key]

    def __getattr__(self, name: str) -> Any:
        named = self.__dict__.get("named", ())
        if name not in named:
            raise AttributeError(f"there is no output {name!r} among {', '.join(named)}")
        return self.named[name]

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={value!r}' for name, value in self.named.items())})"


def one_or_all(named: Mapping[str, Any]) -> Any:
    if len(named) != 1:
        return Outputs(named)
    (only,) = named.values()
    return only
