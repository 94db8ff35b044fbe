#include "kernels/ops/indexing.h"

enum { X, INDEX, SOURCE };

static Status infer(Call *call) {
    Shape taken;
    TRY(selected_shape(call, &taken));
    TRY(check_source_shape(call, &taken));
    return op_infer_like_input(call);
}

static void forward(Lane *lane, const Call *call) {
    Indexing indexing = indexing_of(call, &call->inputs[SOURCE], true);
    indexing.table = call->outputs[0];
    copy_tensor(lane, &indexing.table, &call->inputs[X]);
    indexing_place(lane, &indexing);
}

ROW(index_copy, .summary = "x, with those of source in place of the slices that index lists",
    .inputs = {{"x", PORT_OPERAND, GRADIENT("grad_x")},
               {"index", PORT_INDEX},
               {"source", PORT_OPERAND, GRADIENT("grad_source")}},
    .outputs = {DATA_OUTPUT}, .parameters = {DIMENSION_PARAMETER(0)}, .infer = infer,
    .forward = forward);
