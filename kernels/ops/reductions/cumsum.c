#include "kernels/ops/reduction.h"

enum { REVERSE = DIM + 1 };

static Status infer(Call *call) {
    const Tensor *x = call->inputs;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    const Datatype datatype = datatype_is_float(x->datatype) ? x->datatype : DATATYPE_INT64;
    return describe_output(call, datatype, &x->shape);
}

static Axis summed_axis(const Call *call) {
    return axis_of(&call->inputs[0].shape, op_checked_dimension(call, DIM));
}

static Status prepare(Call *call) {
    call->scratch_bytes = parts_bytes(summed_axis(call));
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    if (tensor_count(call->inputs) == 0) return;
    Lines lines = lines_in_parts(LINES_SUM, call->inputs, summed_axis(call));
    lines.reversed = call->parameters[REVERSE] != 0;
    lines.result = (Tensor){call->scratch, total_datatype(lines.x.datatype)};
    if (lines.parts > 1) lane->backend->lines(lane, &lines);
    lines.kind = LINES_SCAN;
    lines.other = lines.result;
    lines.result = call->outputs[0];
    lane->backend->lines(lane, &lines);
}

ROW(cumsum, .summary = "The running sums along dim; with reverse, from its end",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSION_PARAMETER(NAN), FLAG_PARAMETER("reverse", false)}, .infer = infer,
    .prepare = prepare, .forward = forward);
