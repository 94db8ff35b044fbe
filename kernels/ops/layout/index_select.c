#include "kernels/ops/indexing.h"

static Status infer(Call *call) {
    Shape shape;
    TRY(selected_shape(call, &shape));
    return describe_output(call, call->inputs[0].datatype, &shape);
}

TAKING(index_select, "The slices of x along dim that index lists", true, infer);
