#include "kernels/ops/building.h"

// The pattern is first fitted to its own fixed lengths, which checks it and leaves 1 for the −1.
static Status fit_to_symbol(Call *call, size_t count, Shape *shape) {
    const Shape *pattern = &call->pattern;
    size_t fixed = 1;
    size_t *rest = NULL;
    for (int i = 0; i < pattern->rank; i++) {
        if (pattern->dims[i] == FREE_DIMENSION)
            rest = &shape->dims[i];
        else
            fixed *= pattern->dims[i];
    }
    TRY(pattern_fit(pattern, fixed, shape));
    if (rest ? dim_divide(call->symbols, count, fixed, rest)
             : dims_unify(call->symbols, count, fixed))
        return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "its elements cannot make the shape %s",
                shape_text(pattern).text);
}

static Status infer(Call *call) {
    const Tensor *x = &call->inputs[0];
    call->outputs[0] = tensor_like(x);
    Shape *shape = &call->outputs[0].shape;
    const size_t count = shape_product(call->symbols, &x->shape);
    const Status status = dim_is_known(count) ? pattern_fit(&call->pattern, count, shape)
                                              : fit_to_symbol(call, count, shape);
    if (status != STATUS_OK)
        status_prefix_message("input \"x\" has shape %s: ", shape_text(&x->shape).text);
    return status;
}

ROW(reshape, .summary = "x in another shape, in which one -1 stands for the rest",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {{"shape", PARAMETER_SHAPE, NAN}}, .is_view = true, .infer = infer,
    .forward = launch_copy, .backward = launch_copy);
