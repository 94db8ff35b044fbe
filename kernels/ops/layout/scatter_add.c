#include "kernels/ops/indexing.h"

enum { X, INDEX, SRC };

static Status infer(Call *call) {
    Shape taken;
    TRY(gathered_shape(call, &taken));
    TRY(check_source_shape(call, &taken));
    return op_infer_like_input(call);
}

static Status prepare(Call *call) {
    const Indexing indexing = indexing_of(call, &call->inputs[SRC], false);
    call->scratch_bytes = indexing_add_scratch(call->backend, &indexing);
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    Indexing indexing = indexing_of(call, &call->inputs[SRC], false);
    indexing.table = call->outputs[0];
    indexing_add(lane, &indexing, &call->inputs[X], call->scratch);
}

ROW(scatter_add,
    .summary = "x, plus each element of src at the position along dim that index gives",
    .inputs = {{"x", PORT_ARITHMETIC, GRADIENT("grad_x")},
               {"index", PORT_INDEX},
               {"src", PORT_ARITHMETIC, GRADIENT("grad_src")}},
    .outputs = {DATA_OUTPUT}, .parameters = {DIMENSION_PARAMETER(0)}, .infer = infer,
    .prepare = prepare, .forward = forward);
