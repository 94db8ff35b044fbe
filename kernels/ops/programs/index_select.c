#include "kernels/ops/building.h"

static Status infer(Call *call) {
    const Shape *x = &call->inputs[0].shape;
    const Tensor *index = &call->inputs[1];
    int dimension = 0;
    TRY(op_dimension(call, 0, &dimension));
    if (index->shape.rank > 1 || x->rank == 0)
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"index\" has shape %s, and \"x\" has %s: a vector of indices selects "
                    "from a tensor of rank 1 or more",
                    shape_text(&index->shape).text, shape_text(x).text);
    const size_t count = shape_product(call->symbols, &index->shape);
    call->outputs[0] = (Tensor){.datatype = call->inputs[0].datatype};
    for (int i = 0; i < x->rank; i++)
        TRY(shape_append_dim(&call->outputs[0].shape, i == dimension ? count : x->dims[i]));
    return STATUS_OK;
}

static void launch(Lane *lane, const Call *call) {
    indexing_launch(lane, call, true);
}

ROW(index_select, .summary = "The slices of x along dim that index lists", INDEXING_PORTS,
    .parameters = {DIMENSION_PARAMETER(0)}, .infer = infer, .prepare = indexing_prepare,
    .forward = launch, .backward = launch);
