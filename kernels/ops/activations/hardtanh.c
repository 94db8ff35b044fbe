#include "kernels/ops/activation.h"

enum { MIN_VAL, MAX_VAL };

FORMULA real value(real x, const real *p) {
    return clamp(x, p[MIN_VAL], p[MAX_VAL]);
}

FORMULA real slope(real x, const real *p) {
    return (x > p[MIN_VAL]) & (x < p[MAX_VAL]) ? 1 : 0;
}

#ifdef OP_ROW
static Status infer(Call *call) {
    const double *p = call->parameters;
    if (p[MIN_VAL] > p[MAX_VAL])
        return fail(STATUS_BAD_PARAMETER, "parameter \"min_val\" (%g) is above \"max_val\" (%g)",
                    p[MIN_VAL], p[MAX_VAL]);
    return op_infer_like_input(call);
}
#endif

CHECKED_ACTIVATION(hardtanh, "min(max(x, min_val), max_val)", infer, REAL_PARAMETER("min_val", -1),
                   REAL_PARAMETER("max_val", 1));
