#include "kernels/ops/building.h"

static Status infer(Call *call) {
    const Shape *x = &call->inputs[0].shape;
    const Shape *index = &call->inputs[1].shape;
    int dimension = 0;
    TRY(op_dimension(call, 0, &dimension));
    bool fits = index->rank == x->rank;
    for (int i = 0; fits && i < x->rank; i++)
        fits = i == dimension || !dim_is_known(index->dims[i]) || !dim_is_known(x->dims[i]) ||
               index->dims[i] <= x->dims[i];
    if (!fits)
        return fail(
            STATUS_SHAPE_MISMATCH,
            "input \"index\" has shape %s, and \"x\" has %s: it needs the same rank, and may "
            "be longer only in dimension %d",
            shape_text(index).text, shape_text(x).text, dimension);
    call->outputs[0] = (Tensor){NULL, call->inputs[0].datatype, *index};
    return STATUS_OK;
}

static void launch(Lane *lane, const Call *call) {
    indexing_launch(lane, call, false);
}

ROW(gather, .summary = "For each element of index, the element of x at that position along dim",
    INDEXING_PORTS, .parameters = {DIMENSION_PARAMETER(0)}, .infer = infer,
    .prepare = indexing_prepare, .forward = launch, .backward = launch);
