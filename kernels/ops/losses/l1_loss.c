#include "kernels/ops/loss.h"

FORMULA real value(const real *in, const real *p) {
    return real_abs(in[Y_PRED] - in[Y_TRUE]);
}

FORMULA real slope(const real *in, const real *p) {
    return sign_of(in[Y_PRED] - in[Y_TRUE]);
}

FORMULA real target_slope(const real *in, const real *p) {
    return -slope(in, p);
}

LOSS(l1_loss, "abs(y_pred - y_true)", NO_PARAMETERS);
