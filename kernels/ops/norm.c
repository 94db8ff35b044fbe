#include "kernels/ops/norm.h"

enum { X, WEIGHT, BIAS };
enum { NORMALIZED_SHAPE };

int normalized_rank(const Call *call) {
    if (isfinite(call->parameters[NORMALIZED_SHAPE])) return call->pattern.rank;
    for (int i = WEIGHT; i <= BIAS; i++)
        if (tensor_is_present(&call->inputs[i])) return call->inputs[i].shape.rank;
    return 1;
}

static Status check_is_ending(const Call *call, const char *kind, const char *name,
                              const Shape *shape) {
    const Shape *x = &call->inputs[X].shape;
    bool fits = shape->rank > 0 && shape->rank == normalized_rank(call) && shape->rank <= x->rank;
    for (int i = 1; fits && i <= shape->rank; i++)
        fits = dims_unify(call->symbols, shape->dims[shape->rank - i], x->dims[x->rank - i]);
    if (fits) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "%s \"%s\" has shape %s, and \"x\" has %s: it must be that of the last dimensions, "
                "which are normalized",
                kind, name, shape_text(shape).text, shape_text(x).text);
}

Status norm_infer(Call *call) {
    if (call->inputs[X].shape.rank == 0)
        return fail(STATUS_SHAPE_MISMATCH, "input \"x\" must not be a scalar");
    if (isfinite(call->parameters[NORMALIZED_SHAPE])) {
        for (int i = 0; i < call->pattern.rank; i++)
            if (!dim_is_known(call->pattern.dims[i]))
                return fail(STATUS_BAD_PARAMETER, "parameter \"normalized_shape\" takes no -1");
        TRY(check_is_ending(call, "parameter", "normalized_shape", &call->pattern));
    }
    for (int i = WEIGHT; i <= BIAS; i++)
        if (tensor_is_present(&call->inputs[i]))
            TRY(check_is_ending(call, "input", call->op->inputs[i].name, &call->inputs[i].shape));
    return op_infer_like_input(call);
}
