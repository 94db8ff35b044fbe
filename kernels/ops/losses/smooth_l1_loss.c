#include "kernels/ops/loss.h"

enum { BETA = FIRST_PARAMETER };

FORMULA real value(const real *in, const real *p) {
    const real error = in[Y_PRED] - in[Y_TRUE];
    const real size = real_abs(error);
    return size < p[BETA] ? REAL(0.5) * error * (error / p[BETA]) : size - REAL(0.5) * p[BETA];
}

FORMULA real slope(const real *in, const real *p) {
    const real error = in[Y_PRED] - in[Y_TRUE];
    return real_abs(error) < p[BETA] ? error / p[BETA] : sign_of(error);
}

LOSS(smooth_l1_loss,
     "With d = abs(y_pred - y_true): d^2 / (2 * beta) below beta, else d - beta / 2",
     RANGE_PARAMETER("beta", 1, 0, DBL_MAX));
