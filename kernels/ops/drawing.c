#include "kernels/ops/drawing.h"

static const Tensor *generator_of(const Call *call) {
    int input = 0;
    while (!call->op->inputs[input].is_generator) input++;
    return &call->inputs[input];
}

Status check_generator(const Call *call) {
    const Tensor *generator = generator_of(call);
    const bool has_type = generator->datatype == DATATYPE_INT64;
    if (has_type && dims_unify(call->symbols, generator->shape.dims[0], 2)) return STATUS_OK;
    return fail(has_type ? STATUS_SHAPE_MISMATCH : STATUS_BAD_DATATYPE,
                "input \"generator\" is %s %s, and must be INT64 [2]: a seed and a counter",
                datatype_name(generator->datatype), shape_text(&generator->shape).text);
}

Status describe_drawn(Call *call, Datatype datatype) {
    TRY(check_generator(call));
    for (int i = 0; i < call->pattern.rank; i++)
        if (call->pattern.dims[i] == FREE_DIMENSION)
            return fail(STATUS_BAD_PARAMETER, "parameter \"shape\" takes no -1");
    return describe_output(call, datatype, &call->pattern);
}

Datatype drawn_datatype(const Call *call, int parameter, Datatype fallback) {
    return isinf(call->parameters[parameter]) ? fallback : (Datatype)call->parameters[parameter];
}

Status check_is_float(Datatype datatype) {
    if (datatype_is_float(datatype)) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "parameter \"datatype\" is %s, and must be a float type",
                datatype_name(datatype));
}

Draws draws_for(const Call *call, DrawKind kind, double first, double second) {
    return (Draws){kind,
                   generator_of(call)->data,
                   call->outputs[0],
                   {.constant = first},
                   {.constant = second}};
}
