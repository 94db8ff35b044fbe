#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return x / (1 + real_abs(x));
}

FORMULA real slope(real x, const real *p) {
    const real reciprocal = 1 / (1 + real_abs(x));
    return reciprocal * reciprocal;
}

ACTIVATION(softsign, "x / (1 + abs(x))", NO_PARAMETERS);
