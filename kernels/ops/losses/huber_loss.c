#include "kernels/ops/loss.h"

enum { DELTA = FIRST_PARAMETER };

FORMULA real value(const real *in, const real *p) {
    const real size = real_abs(in[Y_PRED] - in[Y_TRUE]);
    const real bounded = at_most(size, p[DELTA]);
    return bounded * (size - REAL(0.5) * bounded);
}

FORMULA real slope(const real *in, const real *p) {
    return clamp(in[Y_PRED] - in[Y_TRUE], -p[DELTA], p[DELTA]);
}

FORMULA real target_slope(const real *in, const real *p) {
    return -slope(in, p);
}

LOSS(huber_loss, "With d = abs(y_pred - y_true): d^2 / 2 below delta, else delta * (d - delta / 2)",
     RANGE_PARAMETER("delta", 1, ABOVE_ZERO, DBL_MAX));
