#include "kernels/ops/activation.h"

enum { ALPHA };

FORMULA real value(real x, const real *p) {
    const real below = p[ALPHA] * real_expm1(at_most(x, 0) / p[ALPHA]);
    return x > 0 ? x : below;
}

FORMULA real slope(real x, const real *p) {
    return real_exp(at_most(x, 0) / p[ALPHA]);
}

#ifdef OP_ROW
static Status infer(Call *call) {
    if (call->parameters[ALPHA] == 0)
        return fail(STATUS_BAD_PARAMETER, "parameter \"alpha\" must not be 0");
    return op_infer_like_input(call);
}
#endif

CHECKED_ACTIVATION(celu, "x above 0, else alpha * expm1(x / alpha)", infer,
                   REAL_PARAMETER("alpha", 1));
