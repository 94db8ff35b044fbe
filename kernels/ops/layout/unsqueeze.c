#include "kernels/ops/building.h"

enum { DIM };

static Status infer(Call *call) {
    const Shape *x = &call->inputs[0].shape;
    const int rank = x->rank + call->dimensions.count;
    TRY(op_check_dimensions(call, DIM, rank));
    const unsigned added = op_dimension_bits(call, rank);
    call->outputs[0] = (Tensor){.datatype = call->inputs[0].datatype};
    for (int i = 0, own = 0; i < rank; i++)
        TRY(shape_append_dim(&call->outputs[0].shape, added >> i & 1 ? 1 : x->dims[own++]));
    return STATUS_OK;
}

ROW(unsqueeze, .summary = "x with a new dimension of length 1 at each place that dim names",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSIONS_PARAMETER("dim", NAN)}, .is_view = true, .infer = infer,
    .forward = launch_copy, .backward = launch_copy);
