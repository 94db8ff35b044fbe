#include "kernels/ops/indexing.h"

static Status infer(Call *call) {
    Shape shape;
    TRY(gathered_shape(call, &shape));
    return describe_output(call, call->inputs[0].datatype, &shape);
}

TAKING(gather, "For each element of index, the element of x at that position along dim", false,
       infer);
