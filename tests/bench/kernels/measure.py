"""Times one row on both sides, and checks that they computed the same thing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import bridge
import torch
from programs import PROGRAMS, write
from rows import Row
from timing import seconds_per_call, synchronize, torch_batch
from torch import Tensor
from variants import Operands, Variant, make_operands, uncompiled_variants

# Of the result's norm. PyTorch rounds after every operation, and ops with kinks magnify that.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.15}


@dataclass
class Measurement:
    seconds: float | None = None
    bytes_moved: int = 0
    pytorch: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = " ".join(str(error).split())[:200]
            self.errors.append(f"{what}: {reason or type(error).__name__}")


def copy_rate(device: str, shrink: int) -> float:
    """Bytes read and written in a second."""
    source = torch.rand(2**28 // shrink, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / seconds_per_call(torch_batch(lambda: target.copy_(source), device))


def prepare_job(row: Row, operands: Operands) -> int:
    """Returns the bytes that must move: each input read once, and each output written once."""
    if row.op is None:
        pointers = [tensor.data_ptr() for tensor in operands.inputs]
        bridge.plan_adam(*pointers, *row.data.shape, row.check_finite)
        return (7 + row.check_finite) * operands.inputs[0].nbytes
    if program := PROGRAMS.get(row.op.name):
        bridge.prepare_program(*write(program, operands.tensors, row.backward), operands.tensors)
        reads = program.backward_reads if row.backward else 1
        return reads * sum(each.nbytes for each in operands.tensors) + int(bridge.bytes_written())
    bridge.prepare_call(row.op, row.backward, operands.inputs, operands.upstream, row.parameters)
    read = operands.tensors[1:] if row.op.name == "nll_loss" else operands.tensors
    return sum(tensor.nbytes for tensor in read) + int(bridge.bytes_written())


def run_job(device: str, times: int) -> None:
    """Waits as PyTorch's batches do. A lane's own wait sleeps, and would add its waking."""
    bridge.queue(times)
    synchronize(device)
    bridge.finish()


def compare(row: Row, eager: Variant) -> None:
    results = eager()
    wanted: Tensor = results[0] if isinstance(results, tuple) else results
    is_widened = wanted.dim() == 0 and row.op and row.op.name not in PROGRAMS
    got = torch.empty_like(wanted, dtype=torch.float32 if is_widened else wanted.dtype)
    synchronize(row.data.device)
    bridge.read_result(got.data_ptr(), got.nbytes)
    error = float((got.float() - wanted.float()).norm() / wanted.float().norm())
    if not error <= TOLERANCES[row.data.dtype]:
        raise ValueError(f"the results differ by {error:.2g} of their norm")


def time_pytorch(row: Row, operands: Operands, result: Measurement) -> None:
    variants = uncompiled_variants(row, operands)
    for name, variant in variants.items():
        result.pytorch[name] = seconds_per_call(torch_batch(variant, row.data.device))
    if row.op and result.seconds:
        compare(row, variants["eager"])


def measure(row: Row, with_pytorch: bool, compiled: Callable[[], float] | None) -> Measurement:
    result = Measurement()
    with result.attempt("inputs"):
        operands = make_operands(row)
        with result.attempt("tensord"):
            result.bytes_moved = prepare_job(row, operands)
            result.seconds = seconds_per_call(partial(run_job, row.data.device))
        if with_pytorch:
            with result.attempt("PyTorch"):
                time_pytorch(row, operands, result)
    bridge.end_job()
    if compiled:
        with result.attempt("compiled"):
            result.pytorch["compiled"] = compiled()
    return result
