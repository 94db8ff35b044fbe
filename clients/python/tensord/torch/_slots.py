"""A parameter's place in the daemon, and the parameters that one step moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor

from .._arrays import Raw
from ._tensors import HALVES, tensor_from

MAX_RANK = 8
DTYPE = attrgetter("dtype")
SHAPE = attrgetter("shape")


def daemon_shape(shape: torch.Size, dtype: torch.dtype) -> tuple[int, ...]:
    """To the daemon, as to PyTorch's optimizers, a complex number is two real ones."""
    pair = (2,) if dtype.is_complex else ()
    return (*shape, *pair) if len(shape) + len(pair) <= MAX_RANK else (shape.numel(), *pair)


@dataclass(eq=False)
class Slot:
    param: Tensor
    name: str  # of the daemon's tensor, which keeps the type and shape that follow
    dtype: torch.dtype
    shape: torch.Size
    has_weights: bool = False  # the daemon has been sent them, and a link has followed them since
    has_state: bool = False

    def fits(self) -> bool:
        return bool(self.param.dtype == self.dtype and self.param.shape == self.shape)

    @property
    def has_master(self) -> bool:
        return self.dtype in HALVES

    def for_daemon(self, tensor: Tensor) -> Tensor:
        real = torch.view_as_real(tensor.resolve_conj()) if self.dtype.is_complex else tensor
        return real.reshape(daemon_shape(self.shape, self.dtype))

    def from_daemon(self, raw: Raw) -> Tensor:
        real = tensor_from(raw)
        if self.dtype.is_complex:
            real = torch.view_as_complex(real.reshape(-1, 2))
        return real.reshape(self.shape)


class Selection:
    """The slots that have gradients. Steps mostly repeat one, so links cache their work by it."""

    def __init__(
        self, slots: Sequence[Slot], mask: list[bool], spare: int, takes_sparse: bool
    ) -> None:
        self.mask = mask
        self.table_length = len(mask) + spare
        self.positions = [position for position, is_in in enumerate(mask) if is_in]
        self.slots = [slots[position] for position in self.positions]
        self.params = [slot.param for slot in self.slots]
        self._takes_sparse = takes_sparse
        self._dtypes = [slot.dtype for slot in self.slots]
        self._shapes = [slot.shape for slot in self.slots]
        self._is_real = not any(dtype.is_complex for dtype in self._dtypes)

    def are_plain(self, gradients: list[Tensor]) -> bool:
        """Whether each is row-major memory of its parameter's type and shape."""
        try:
            return (
                self._is_real
                and all(map(Tensor.is_contiguous, gradients))
                and list(map(DTYPE, gradients)) == self._dtypes
                and list(map(SHAPE, gradients)) == self._shapes
            )
        except RuntimeError:  # some sparse layouts refuse the question
            return False

    def made_plain(self, gradients: list[Tensor]) -> list[Tensor]:
        """They keep their types."""
        for slot, gradient in zip(self.slots, gradients, strict=True):
            if gradient.layout != torch.strided and not self._takes_sparse:
                raise RuntimeError(
                    "Adam does not support sparse gradients, please consider SparseAdam instead"
                )
            if gradient.shape != slot.shape:
                raise RuntimeError(
                    f"a parameter has the shape {tuple(slot.shape)}, "
                    f"and its gradient has {tuple(gradient.shape)}"
                )
        return [each.to_dense().resolve_conj().resolve_neg().contiguous() for each in gradients]
