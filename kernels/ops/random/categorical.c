// The largest of the logits plus Gumbel noise is distributed as their softmax.
#include "kernels/ops/drawing.h"
#include "kernels/ops/indexing.h"

extern const Op op_argmax;

static int class_dimension(const Call *call) {
    return call->inputs[0].shape.rank - 1;
}

static Status infer(Call *call) {
    const Shape *logits = &call->inputs[0].shape;
    if (logits->rank == 0 || logits->dims[logits->rank - 1] == 0)
        return fail(
            STATUS_BAD_SHAPE,
            "input \"logits\" has shape %s, and its last dimension needs at least one class",
            shape_text(logits).text);
    TRY(check_generator(call));
    const Shape rows = shape_leading(logits, class_dimension(call));
    return describe_output(call, DATATYPE_INT64, &rows);
}

// The scratch has the noisy logits, each row's winner, and then what argmax needs.
static size_t noise_bytes(const Call *call) {
    return round_up((tensor_count(call->inputs) + tensor_count(call->outputs)) * sizeof(double),
                    DEVICE_ALIGNMENT);
}

static Call search_of(const Call *call) {
    Call search = op_call(&op_argmax, call->backend);
    search.inputs[0] = (Tensor){call->scratch, DATATYPE_FP64, call->inputs[0].shape};
    search.outputs[0] = call->outputs[0];
    return search;
}

static Status prepare(Call *call) {
    Call search = search_of(call);
    TRY(op_prepare(&search));
    call->scratch_bytes = noise_bytes(call) + search.scratch_bytes;
    return STATUS_OK;
}

// NaN and infinity win their row, and -infinity wins only where nothing is possible.
static void check_winners(Lane *lane, const Call *call, const Tensor *noisy) {
    Indexing winners = {*noisy, call->outputs[0], *noisy, class_dimension(call)};
    winners.taken.data = (double *)noisy->data + tensor_count(noisy);
    winners.taken.shape.dims[winners.dimension] = 1;
    indexing_take(lane, &winners);
    lane->backend->draws(lane,
                         &(Draws){DRAWS_CHECK_FINITE, .result = winners.taken,
                                  .first = map_operand(&winners.taken, &winners.taken.shape)});
}

static void forward(Lane *lane, const Call *call) {
    if (tensor_count(call->outputs) == 0) return;
    Call search = search_of(call);
    search.scratch = (char *)call->scratch + noise_bytes(call);
    Draws draws = draws_for(call, DRAWS_GUMBEL, 0, 0);
    draws.result = search.inputs[0];
    draws.first = map_operand(call->inputs, &draws.result.shape);
    lane->backend->draws(lane, &draws);
    op_launch(lane, &search);
    check_winners(lane, call, &draws.result);
}

ROW(categorical,
    .summary = "A random class for each row, with the softmax of its logits as the chances",
    .inputs = {{"logits", .derivative = DERIVATIVE_CONSTANT}, GENERATOR_INPUT},
    .outputs = {{"y", PORT_INDEX}}, .infer = infer, .prepare = prepare, .forward = forward);
