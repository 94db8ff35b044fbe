#include "kernels/ops/activation.h"

enum { ALPHA };

FORMULA real value(real x, const real *p) {
    const real below = p[ALPHA] * real_expm1(at_most(x, 0));
    return x > 0 ? x : below;
}

FORMULA real slope(real x, const real *p) {
    const real below = p[ALPHA] * real_exp(at_most(x, 0));
    return x > 0 ? 1 : below;
}

ACTIVATION(elu, "x above 0, else alpha * expm1(x)", REAL_PARAMETER("alpha", 1));
