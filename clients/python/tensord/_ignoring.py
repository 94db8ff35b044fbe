"""A context manager that hides some of the daemon's errors."""

from collections.abc import Callable
from dataclasses import dataclass

from .errors import TensordError


@dataclass(frozen=True)
class Ignoring:
    """It is no generator. Since Python 3.12, one that swallows an error leaves a reference cycle
    through its callers' frames, which would keep a dropped client's or optimizer's memory.
    """

    is_ignored: Callable[[TensordError], bool]

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, TensordError) and self.is_ignored(error)
