#include "kernels/ops/indexing.h"

enum { X, WEIGHT };
enum { PADDING_IDX };

static Status infer(Call *call) {
    const Shape *table = &call->inputs[WEIGHT].shape;
    const double padding = call->parameters[PADDING_IDX];
    const double rows = (double)table->dims[0];
    if (isfinite(padding) && (padding < -rows || padding >= rows))
        return fail(STATUS_BAD_PARAMETER,
                    "parameter \"padding_idx\" is %.0f, and input \"weight\" has shape %s", padding,
                    shape_text(table).text);
    TRY(describe_output(call, call->inputs[WEIGHT].datatype, &call->inputs[X].shape));
    return shape_append_dim(&call->outputs[0].shape, table->dims[1]);
}

static Status prepare(Call *call) {
    call->scratch_bytes = indexing_add_scratch(
        call->backend, &(Indexing){call->gradients[WEIGHT], call->inputs[X], .selects = true});
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    indexing_take(lane,
                  &(Indexing){call->inputs[WEIGHT], call->inputs[X], call->outputs[0],
                              .selects = true, .wraps = call->parameters[WRAPS_INDICES] != 0});
}

static void backward(Lane *lane, const Call *call) {
    const Tensor *gradient = &call->gradients[WEIGHT];
    if (!tensor_is_present(gradient)) return;
    indexing_add(lane, &(Indexing){*gradient, call->inputs[X], call->upstream[0], .selects = true},
                 NULL, call->scratch);
    const double padding = call->parameters[PADDING_IDX];
    if (isinf(padding)) return;
    const size_t *dims = gradient->shape.dims;
    const size_t row = (size_t)(padding < 0 ? padding + (double)dims[0] : padding);
    zero_tensor(lane, &(Tensor){sliced_operand(gradient, 0, row, 1).data, gradient->datatype,
                                shape_vector(dims[1])});
}

ROW(embedding, .summary = "For each index in x, that row of weight",
    .inputs = {{"x", PORT_INDEX}, {"weight", .rank = 2, GRADIENT("grad_weight")}},
    .outputs = {DATA_OUTPUT},
    .parameters = {INTEGER_PARAMETER("padding_idx", INFINITY, -LARGEST_INTEGER, LARGEST_INTEGER)},
    .infer = infer, .prepare = prepare, .forward = forward, .backward = backward);
