"""Writes vectors/OP.txt for each op. In tests/, run: python -m reference.generate [OP...]

A case is a paragraph of these lines:

    case TITLE
    types FP32 FP64             the float types to run it in
    tiles                       the test may repeat its vectors
    parameter NAME VALUE
    input NAME TYPE [SHAPE] VALUE...     the type FLOAT is the one under test
    expect NAME [SHAPE] VALUE...         VALUE~S where S is more than |VALUE|; ? if unspecified
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch

from . import REFERENCES
from .case import EVERY_TYPE, PRECISE, Draw, datatype_of

ELEMENTS = 25


def shape_text(tensor):
    return f"[{','.join(map(str, tensor.shape))}]"


def input_line(name, tensor, types):
    datatype = "FLOAT" if tensor.dtype == torch.float64 else datatype_of(tensor)
    # The test rounds to FP32 first where that is one of the types, so fewer digits do.
    shortest = np.float32 if "FP32" in types else float
    numbers = [str(shortest(number)).removesuffix(".0") for number in tensor.flatten().tolist()]
    return " ".join(["input", name, datatype, shape_text(tensor), *numbers])


def parameter_text(value):
    if isinstance(value, list):
        return ",".join(map(str, value))
    return int(value) if isinstance(value, bool) else value


def expected_text(value, scale):
    if math.isnan(scale):
        return "?"
    return f"{value:.15g}~{scale:.3g}" if scale > 1.01 * abs(value) else f"{value:.15g}"


def case_lines(reference, case):
    yield f"case {case.title}"
    yield f"types {' '.join(case.types)}"
    if case.tiles:
        yield "tiles"
    for name, value in case.parameters.items():
        yield f"parameter {name} {parameter_text(value)}"
    for name, tensor in case.inputs.items():
        yield input_line(name, tensor, case.types)
    for name, result in reference.expect(case).items():
        numbers = map(
            expected_text, result.value.flatten().tolist(), result.scale.flatten().tolist()
        )
        yield " ".join(["expect", name, shape_text(result.value), *numbers])


def vectors_of(name):
    reference = REFERENCES[name]
    return "\n".join(
        "".join(f"{line}\n" for line in case_lines(reference, case.rounded(types)))
        for case in reference.cases(Draw(name, ELEMENTS))
        for types in ([case.types] if case.types else [EVERY_TYPE, PRECISE])
    )


if __name__ == "__main__":
    for op in sys.argv[1:] or REFERENCES:
        (Path(__file__).parent / "vectors" / f"{op}.txt").write_text(vectors_of(op))
