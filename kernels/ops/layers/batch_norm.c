// PyTorch's batch_norm in evaluation mode. A graph makes it of other ops.
#include "kernels/ops/building.h"

static Status infer(Call *call) {
    const Shape *x = &call->inputs[0].shape;
    if (x->rank < 2)
        return fail(STATUS_SHAPE_MISMATCH, "input \"x\" has shape %s, and must have [N,C,...]",
                    shape_text(x).text);
    for (int i = 1; i < MAX_INPUTS; i++) {
        const Tensor *input = &call->inputs[i];
        if (tensor_is_present(input) &&
            !dims_unify(call->symbols, input->shape.dims[0], x->dims[1]))
            return fail(STATUS_SHAPE_MISMATCH,
                        "input \"%s\" has shape %s, and \"x\" has %s: it must have one value for "
                        "each channel",
                        call->op->inputs[i].name, shape_text(&input->shape).text,
                        shape_text(x).text);
    }
    return op_infer_like_input(call);
}

ROW(batch_norm,
    .summary = "(x - running_mean) / sqrt(running_var + eps) * weight + bias, along dimension 1",
    .inputs = {{"x", GRADIENT("grad_x")},
               {"running_mean", .rank = 1, .derivative = DERIVATIVE_CONSTANT},
               {"running_var", .rank = 1, .derivative = DERIVATIVE_CONSTANT},
               {"weight", .rank = 1, .optional = true, GRADIENT("grad_weight")},
               {"bias", .rank = 1, .optional = true, GRADIENT("grad_bias")}},
    .outputs = {DATA_OUTPUT}, .parameters = {RANGE_PARAMETER("eps", 1e-5, 0, DBL_MAX)},
    .infer = infer);
