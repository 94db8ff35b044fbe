#include "kernels/ops/loss.h"

FORMULA real value(const real *in, const real *p) {
    const real error = in[Y_PRED] - in[Y_TRUE];
    return error * error;
}

FORMULA real slope(const real *in, const real *p) {
    return 2 * (in[Y_PRED] - in[Y_TRUE]);
}

FORMULA real target_slope(const real *in, const real *p) {
    return -slope(in, p);
}

LOSS(mse_loss, "(y_pred - y_true)^2", NO_PARAMETERS);
