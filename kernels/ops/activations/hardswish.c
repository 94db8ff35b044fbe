#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    const real raised = at_least(x, -3);
    return raised * (at_most(raised + 3, 6) * REAL(1.0 / 6));
}

FORMULA real slope(real x, const real *p) {
    return x <= -3 ? 0 : (x < 3 ? x * REAL(1.0 / 3) + REAL(0.5) : 1);
}

ACTIVATION(hardswish, "x * relu6(x + 3) / 6", NO_PARAMETERS);
