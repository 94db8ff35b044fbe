#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return clamp(x + 3, 0, 6) * REAL(1.0 / 6);
}

FORMULA real slope(real x, const real *p) {
    return real_abs(x) < 3 ? REAL(1.0 / 6) : 0;
}

ACTIVATION(hardsigmoid, "relu6(x + 3) / 6", NO_PARAMETERS);
