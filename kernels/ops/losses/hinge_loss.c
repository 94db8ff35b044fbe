#include "kernels/math/infinity.h"
#include "kernels/ops/loss.h"

FORMULA real value(const real *in, const real *p) {
    return at_least(1 - weighted(in[Y_TRUE], in[Y_PRED]), 0);
}

FORMULA real slope(const real *in, const real *p) {
    return 1 - in[Y_TRUE] * in[Y_PRED] > 0 ? -in[Y_TRUE] : 0;
}

FORMULA real target_slope(const real *in, const real *p) {
    return value(in, p) > 0 ? -in[Y_PRED] : 0;
}

LOSS(hinge_loss, "max(0, 1 - y_true * y_pred)", NO_PARAMETERS);
