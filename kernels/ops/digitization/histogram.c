#include "kernels/ops/binning.h"

static Status infer(Call *call) {
    TRY(binning_infer(call));
    const size_t bins = dim_plus_one(call->symbols, binning_boundary_count(call));
    const Shape shape = binning_has_columns(call)
                            ? (Shape){2, {call->inputs[BOUNDARIES].shape.dims[0], bins}}
                            : shape_vector(bins);
    return describe_output(call, DATATYPE_INT64, &shape);
}

static void forward(Lane *lane, const Call *call) {
    binning_launch(lane, call, true);
}

const Op op_histogram = {
    .name = "histogram",
    .summary = "How many elements of x digitize puts in each bin",
    .inputs = {BINNING_INPUTS},
    .outputs = {{"counts", .kind = PORT_INDEX}},
    .parameters = {BINNING_PARAMETERS},
    .infer = infer,
    .prepare = binning_prepare,
    .forward = forward,
};
