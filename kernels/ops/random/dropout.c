// A graph makes it of other ops. It has no `_grad`, which would have to draw the same mask again.
#include "kernels/ops/drawing.h"

static Status infer(Call *call) {
    TRY(check_generator(call));
    return op_infer_like_input(call);
}

ROW(dropout, .summary = "x / (1 - p), or with the chance p, 0",
    .inputs = {{"x", .derivative = DERIVATIVE_COMPUTED}, GENERATOR_INPUT}, .outputs = {{"y"}},
    .parameters = {RANGE_PARAMETER("p", 0.5, 0, 1), FLAG_PARAMETER("training", true)},
    .infer = infer);
