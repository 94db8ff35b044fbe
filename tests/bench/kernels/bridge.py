"""tensord's kernels, run on PyTorch's tensors through bridge.c."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

UPSTREAM = -1

library = ctypes.CDLL(str(Path(os.environ["BUILD"]) / "tests/bench/libbridge.so"))
library.status_message.restype = c_char_p


class KernelError(Exception):
    pass


def check_status(status: int) -> None:
    if status != 0:
        raise KernelError(library.status_message().decode())


def declare(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(library, f"bridge_{name}")
    function.restype = result
    function.argtypes = arguments
    return function


op_name = declare("op_name", c_char_p, c_size_t)
op_is_loss = declare("op_is_loss", c_bool, c_size_t)
op_gradients = declare("op_gradients", c_uint, c_size_t)
open_device = declare("open", check_status, c_int, c_uint)
describe_device = declare("device", c_char_p)
begin_call = declare("begin_call", None, c_size_t, c_bool)
set_input = declare("set_input", check_status, c_int, c_void_p, c_char_p, c_char_p)
set_parameter = declare("set_parameter", check_status, c_char_p, c_double)
plan_call = declare("plan_call", check_status)
plan_adam = declare("plan_adam", check_status, *[c_void_p] * 4, c_size_t, c_size_t, c_bool)
begin_program = declare("begin_program", check_status, c_char_p)
feed = declare("feed", check_status, c_char_p, c_void_p, c_char_p, c_char_p)
keep = declare("keep", check_status, c_char_p)
plan_program = declare("plan_program", check_status)
bytes_written = declare("bytes_written", c_size_t)
read_result = declare("read_result", check_status, c_void_p, c_size_t)
queue = declare("queue", None, c_size_t)
finish = declare("finish", check_status)
end_job = declare("end_job", None)


@dataclass(frozen=True)
class Op:
    index: int  # -1 for a program
    name: str
    is_loss: bool
    gradients: tuple[int, ...]  # the inputs that have one


def op_table() -> dict[str, Op]:
    ops: dict[str, Op] = {}
    while name := op_name(index := len(ops)):
        mask = op_gradients(index)
        gradients = tuple(i for i in range(mask.bit_length()) if mask >> i & 1)
        ops[name.decode()] = Op(index, name.decode(), op_is_loss(index), gradients)
    return ops


def described(tensor: Tensor) -> tuple[int, bytes, bytes]:
    datatype = str(tensor.dtype).removeprefix("torch.")
    return tensor.data_ptr(), datatype.encode(), ",".join(map(str, tensor.shape)).encode()


def prepare_call(
    op: Op,
    backward: bool,
    inputs: Sequence[Tensor],
    upstream: Tensor | None,
    parameters: Mapping[str, float],
) -> None:
    begin_call(op.index, backward)
    for index, tensor in enumerate(inputs):
        set_input(index, *described(tensor))
    if upstream is not None:
        set_input(UPSTREAM, *described(upstream))
    for name, value in parameters.items():
        set_parameter(name.encode(), value)
    plan_call()


def prepare_program(steps: bytes, results: Sequence[str], inputs: Sequence[Tensor]) -> None:
    begin_program(steps)
    for index, tensor in enumerate(inputs):
        feed(b"x%d" % index, *described(tensor))
    for name in results:
        keep(name.encode())
    plan_program()
