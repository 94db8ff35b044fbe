#include "kernels/ops/activation.h"

enum { FACTOR };

FORMULA real value(real x, const real *p) {
    return p[FACTOR] * x;
}

FORMULA real slope(real x, const real *p) {
    return p[FACTOR];
}

ACTIVATION(scale, "factor * x", REAL_PARAMETER("factor", 1));
