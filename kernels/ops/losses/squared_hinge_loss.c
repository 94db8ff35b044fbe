#include "kernels/math/infinity.h"
#include "kernels/ops/loss.h"

FORMULA real shortfall(const real *in) {
    return at_least(1 - weighted(in[Y_TRUE], in[Y_PRED]), 0);
}

FORMULA real value(const real *in, const real *p) {
    return shortfall(in) * shortfall(in);
}

FORMULA real slope(const real *in, const real *p) {
    return -2 * in[Y_TRUE] * shortfall(in);
}

FORMULA real target_slope(const real *in, const real *p) {
    return -2 * weighted(shortfall(in), in[Y_PRED]);
}

LOSS(squared_hinge_loss, "max(0, 1 - y_true * y_pred)^2", NO_PARAMETERS);
