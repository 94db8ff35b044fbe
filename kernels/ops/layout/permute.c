#include "kernels/ops/building.h"

enum { DIMS };

static Status infer(Call *call) {
    const Tensor *x = call->inputs;
    const int rank = x->shape.rank;
    if (call->dimensions.count != rank)
        return fail(STATUS_BAD_PARAMETER,
                    "parameter \"dims\" lists %d dimensions, and input \"x\" has shape %s",
                    call->dimensions.count, shape_text(&x->shape).text);
    TRY(op_check_dimensions(call, DIMS, rank));
    call->outputs[0] = tensor_like(x);
    for (int i = 0; i < rank; i++)
        call->outputs[0].shape.dims[i] = x->shape.dims[op_dimension_at(call, i, rank)];
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    const int rank = call->dimensions.count;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) order[i] = op_dimension_at(call, i, rank);
    copy_permuted(lane, call->outputs[0].data, call->inputs, order);
}

ROW(permute, .summary = "x, with its dimensions in the order that dims lists",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSIONS_PARAMETER("dims", NAN)}, .infer = infer, .forward = forward);
