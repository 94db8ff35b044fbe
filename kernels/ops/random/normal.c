// The mean and the deviation are each an input, or else the parameter of that name.
#include "kernels/ops/drawing.h"

enum { MEAN, STD, SHAPE, DATATYPE };

static Status infer(Call *call) {
    Datatype given = DATATYPE_NONE;
    TRY(describe_drawn(call, DATATYPE_FP32));
    Shape shape = call->outputs[0].shape;
    for (int i = MEAN; i <= STD; i++) {
        const Tensor *input = &call->inputs[i];
        const char *name = call->op->inputs[i].name;
        if (!tensor_is_present(input)) continue;
        if (call->parameters[i] != call->op->parameters[i].fallback)
            return fail(STATUS_BAD_PARAMETER, "\"%s\" is given as an input and as a parameter",
                        name);
        if (!shape_broadcast(call->symbols, &shape, &input->shape))
            return fail(STATUS_SHAPE_MISMATCH,
                        "input \"%s\" has shape %s, which does not broadcast with %s", name,
                        shape_text(&input->shape).text, shape_text(&shape).text);
        given = input->datatype;
    }
    const Datatype datatype =
        drawn_datatype(call, DATATYPE, given == DATATYPE_NONE ? DATATYPE_FP32 : given);
    TRY(check_is_float(datatype));
    return describe_output(call, datatype, &shape);
}

static void forward(Lane *lane, const Call *call) {
    Draws draws = draws_for(call, DRAWS_NORMAL, call->parameters[MEAN], call->parameters[STD]);
    if (tensor_is_present(&call->inputs[MEAN]))
        draws.first = map_operand(&call->inputs[MEAN], &draws.result.shape);
    if (tensor_is_present(&call->inputs[STD]))
        draws.second = map_operand(&call->inputs[STD], &draws.result.shape);
    lane->backend->draws(lane, &draws);
}

ROW(normal, .summary = "Random numbers from a normal distribution, as a constant",
    .inputs = {{"mean", .optional = true, .derivative = DERIVATIVE_CONSTANT},
               {"std", .optional = true, .derivative = DERIVATIVE_CONSTANT},
               GENERATOR_INPUT},
    .outputs = {{"y"}},
    .parameters = {REAL_PARAMETER("mean", 0), RANGE_PARAMETER("std", 1, 0, DBL_MAX), DRAWN_SHAPE,
                   DRAWN_DATATYPE},
    .infer = infer, .forward = forward);
