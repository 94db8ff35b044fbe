#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return real_tanh(x);
}

FORMULA real slope(real x, const real *p) {
    // 1 - tanh(x)^2 would cancel.
    return 4 * logistic_slope(2 * x);
}

ACTIVATION(tanh, "The hyperbolic tangent", NO_PARAMETERS);
