#include "kernels/ops/reduction.h"

static Status infer(Call *call) {
    TRY(reduction_infer(call));
    if (!datatype_is_float(call->inputs[0].datatype)) call->outputs[0].datatype = DATATYPE_INT64;
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    reduction_sum(lane, call, 1);
}

ROW(sum, .summary = "The sum of all of x, or along dim", .inputs = {DATA_INPUT},
    .outputs = {DATA_OUTPUT}, .parameters = {REDUCTION_PARAMETERS}, .infer = infer,
    .prepare = reduction_prepare, .forward = forward);
