#include "kernels/ops/building.h"

enum { DIM };

static Status infer(Call *call) {
    const Shape *x = &call->inputs[0].shape;
    TRY(op_check_dimensions(call, DIM, x->rank));
    const unsigned named = isinf(call->parameters[DIM]) ? ~0U : op_dimension_bits(call, x->rank);
    Shape shape = *x;
    for (int i = x->rank - 1; i >= 0; i--) {
        if (!(named >> i & 1) || !dim_may_be_one(call->symbols, x->dims[i])) continue;
        if (dim_resolve(call->symbols, x->dims[i]) != 1)
            return fail(STATUS_BAD_SHAPE,
                        "input \"x\" has shape %s, so the result's rank would depend on the length "
                        "of dimension %d; name the others in \"dim\", or use reshape",
                        shape_text(x).text, i);
        shape = shape_without(&shape, i);
    }
    return describe_output(call, call->inputs[0].datatype, &shape);
}

ROW(squeeze, .summary = "x without its dimensions of length 1, or those of them that dim names",
    .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSIONS_PARAMETER("dim", INFINITY)}, .is_view = true, .infer = infer,
    .forward = launch_copy, .backward = launch_copy);
