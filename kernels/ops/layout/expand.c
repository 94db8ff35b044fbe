#include "kernels/ops/building.h"

static Status infer(Call *call) {
    const Tensor *x = call->inputs;
    Shape shape = call->pattern;
    bool fits = true;
    for (int i = 0, own = x->shape.rank - shape.rank; i < shape.rank; i++, own++) {
        if (shape.dims[i] != FREE_DIMENSION) continue;
        if (own >= 0) shape.dims[i] = x->shape.dims[own];
        fits &= own >= 0;
    }
    if (fits && shape_expands_to(call->symbols, &x->shape, &shape))
        return describe_output(call, x->datatype, &shape);
    return fail(STATUS_SHAPE_MISMATCH, "input \"x\" has shape %s, which does not broadcast to %s",
                shape_text(&x->shape).text, shape_text(&call->pattern).text);
}

static void forward(Lane *lane, const Call *call) {
    const Shape *shape = &call->outputs[0].shape;
    copy_strided(lane, shape, map_operand(call->outputs, shape), map_operand(call->inputs, shape));
}

ROW(expand, .summary = "x broadcast to a shape, in which -1 keeps a dimension as it is",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {{"shape", PARAMETER_SHAPE, NAN}}, .is_elementwise = true, .infer = infer,
    .forward = forward);
