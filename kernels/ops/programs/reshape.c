#include "kernels/ops/building.h"

static Status plan(Call *call) {
    const Tensor *x = &call->inputs[0];
    call->outputs[0] = tensor_like(x);
    const Status status = pattern_fit(&call->pattern, tensor_count(x), &call->outputs[0].shape);
    if (status != STATUS_OK)
        status_prefix_message("input \"x\" has shape %s: ", shape_text(&x->shape).text);
    return status;
}

ROW(reshape, .summary = "x in another shape, in which one -1 stands for the rest",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {{"shape", PARAMETER_SHAPE, NAN}}, .plan = plan, .forward = launch_copy,
    .backward = launch_copy);
