"""What is measured, and what each row must reach."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from bridge import Op, op_table
from data import (
    Data,
    Inputs,
    Shape,
    adam,
    even_boundaries,
    inputs_of,
    log_normal_boundaries,
    quantile_boundaries,
)
from programs import PROGRAMS

FLAT = 2**26
ROW_LENGTHS = (128, 4096, 32768, 131072)
TYPE_NAMES = {torch.float32: "FP32", torch.bfloat16: "BF16"}

CORE_SHAPES: dict[str, list[Shape]] = {
    "trpo_loss": [(4194304, 18), (262144, 256), (2048, 32768), (1000003, 67)],
    "squared_hinge_loss": [(FLAT,), (FLAT - 5,)],
    "soft_exponential": [(64, 256, 4096), (65536, 1024), (65, 255, 4099), (14266, 96, 49)],
}
SHAPES: dict[str, Shape] = {
    "trpo_loss": (262144, 256),
    "soft_exponential": (64, 256, 4096),
    "prelu": (64, 256, 4096),
    "glu": (16384, 4096),
    "nll_loss": (65536, 1024),
    "gae": (128, 262144),
    "quantile_boundaries": (2**23,),
}
# Shares of a device copy's rate that replace the target of a row's kind.
OWN_TARGETS = {
    "histogram FP32": 0.85,
    "gae FP32": 0.85,
    "binary_cross_entropy BF16": 0.85,
    "cross_entropy BF16": 0.85,
    "cross_entropy_grad BF16": 0.85,
    "trpo_loss_grad BF16": 0.85,
}
PARAMETERS = {"threshold": {"threshold": 0.1, "value": 20.0}}
ALONG_ROWS = ("softmax", "log_softmax", "cross_entropy")
# These are not one pass over their data, and have no form that torch.compile takes whole.
IRREGULAR = ("histogram", "quantile_boundaries", "gae")
# The rows of programs cover these.
FOR_PROGRAMS = frozenset(
    """
    abs add clamp cos div erf exp expm1 floor log log1p maximum minimum mul neg pow rsqrt scale sign
    sin sqrt square sub eq ge gt isnan le logical_and logical_not logical_or lt ne where
    amax amin argmax argmin cumsum logsumexp mean sum topk var
    arange cast concat detach expand gather index_copy index_select permute reshape scatter_add
    slice squeeze unsqueeze attention embedding layer_norm linear matmul rms_norm
    avg_pool2d batch_norm conv2d max_pool2d categorical dropout normal randint uniform
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Row:
    op: Op | None  # None: an Adam update, with a tensor for each row of the shape
    data: Data
    inputs: Inputs
    rate_target: float | None  # on a GPU, the share of a device copy's rate
    detail: str = ""
    cpu_target: float = 0.9  # times PyTorch's speed
    gpu_target: float = 0.97
    backward: bool = False
    check_finite: bool = False

    @property
    def op_and_type(self) -> str:
        op = self.op.name + "_grad" * self.backward if self.op else "Adam"
        return f"{op} {TYPE_NAMES[self.data.dtype]}"

    @property
    def name(self) -> str:
        shape = "×".join(map(str, self.data.shape))
        return f"{self.op_and_type} {shape} {self.detail}".strip()

    @property
    def parameters(self) -> dict[str, float]:
        return PARAMETERS.get(self.op.name, {}) if self.op else {}

    @property
    def compiles(self) -> bool:
        return self.op.name not in IRREGULAR if self.op else self.data.shape[0] == 1


@dataclass(frozen=True)
class Selection:
    device: str
    shrink: int
    pattern: str

    def data(self, shape: Shape, dtype: torch.dtype = torch.float32) -> Data:
        """A half type has twice the rows, and so as many bytes."""
        rows = shape[0] * 4 // dtype.itemsize
        return Data((max(rows // self.shrink, 1), *shape[1:]), dtype, self.device)


def op_rows(op: Op, data: Data, target: float | None, cpu_target: float = 0.9) -> Iterator[Row]:
    row = Row(op, data, inputs_of(op.name, op.is_loss), target, cpu_target=cpu_target)
    # nll_loss reads one element of each row.
    yield replace(row, rate_target=None) if op.name == "nll_loss" else row
    if op.gradients:
        yield replace(row, backward=True)


def core_rows(ops: dict[str, Op], selection: Selection) -> Iterator[Row]:
    for name, shapes in CORE_SHAPES.items():
        for shape in shapes:
            yield from op_rows(ops[name], selection.data(shape), 0.9, cpu_target=2)
    flat = selection.data((FLAT,))
    for count in (128, 4096):
        yield Row(ops["digitize"], flat, even_boundaries(count), 0.85, f"{count} even", 2)
        yield Row(ops["digitize"], flat, quantile_boundaries(count), 0.7, f"{count} quantiles", 2)
    yield Row(ops["digitize"], flat, log_normal_boundaries(1000), 0.85, "1000 log-normal", 2)
    yield from op_rows(ops["adam_step"], flat, 0.88, cpu_target=2)
    single = replace(flat, shape=(1, *flat.shape))
    yield Row(None, single, adam, 0.95, cpu_target=1)
    yield Row(None, single, adam, 0.95, "check_finite", 1, check_finite=True)
    yield Row(None, selection.data((1000, 16384)), adam, 0.7, cpu_target=1)


def catalogue_rows(op: Op, selection: Selection) -> Iterator[Row]:
    for dtype, target in ((torch.float32, 0.88), (torch.bfloat16, 0.75)):
        if op.name in ALONG_ROWS:
            for length in ROW_LENGTHS:
                yield from op_rows(op, selection.data((2 * FLAT // length, length), dtype), 0.8)
        elif dtype != torch.float32 or op.name not in (*CORE_SHAPES, "adam_step"):
            data = selection.data(SHAPES.get(op.name, (FLAT,)), dtype)
            yield from op_rows(op, data, None if op.name in IRREGULAR else target)


def program_rows(selection: Selection) -> Iterator[Row]:
    for name, program in PROGRAMS.items():
        op = Op(-1, name, program.is_loss, program.gradients)
        for shape, dtype in product(program.shapes, TYPE_NAMES):
            row = Row(op, selection.data(shape, dtype), program.inputs, 0.85, gpu_target=1)
            row = replace(row, cpu_target=2) if name == "program:gated" else row
            yield from (row, replace(row, backward=True))


def select_rows(selection: Selection) -> list[Row]:
    ops = op_table()
    rows = list(core_rows(ops, selection))
    for op in ops.values():
        if op.name != "digitize" and op.name not in FOR_PROGRAMS:
            rows += catalogue_rows(op, selection)
    rows += program_rows(selection)
    return [
        replace(row, rate_target=OWN_TARGETS.get(row.op_and_type, row.rate_target))
        for row in rows
        if re.search(selection.pattern, row.name)
    ]
