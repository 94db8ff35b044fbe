#include "kernels/ops/binning.h"

static Status plan(Call *call) {
    TRY(binning_plan(call));
    call->outputs[0] =
        (Tensor){NULL, DATATYPE_INT64, shape_vector(binning_boundary_count(call) + 1)};
    return STATUS_OK;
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
    .plan = plan,
    .forward = forward,
};
