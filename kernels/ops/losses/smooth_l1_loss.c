#include "kernels/ops/loss.h"

enum { BETA = FIRST_PARAMETER };

FORMULA real value(const real *in, const real *p) {
    const real error = in[Y_PRED] - in[Y_TRUE];
    const real size = real_abs(error);
    const real curved = REAL(0.5) * error * real_quotient(error, p[BETA]);
    return size < p[BETA] ? curved : size - REAL(0.5) * p[BETA];
}

FORMULA real slope(const real *in, const real *p) {
    const real error = in[Y_PRED] - in[Y_TRUE];
    const real curved = real_quotient(error, p[BETA]);
    return real_abs(error) < p[BETA] ? curved : sign_of(error);
}

FORMULA real target_slope(const real *in, const real *p) {
    return -slope(in, p);
}

LOSS(smooth_l1_loss,
     "With d = abs(y_pred - y_true): d^2 / (2 * beta) below beta, else d - beta / 2",
     RANGE_PARAMETER("beta", 1, 0, DBL_MAX));
