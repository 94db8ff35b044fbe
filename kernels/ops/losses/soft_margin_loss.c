#include "kernels/math/infinity.h"
#include "kernels/math/logistic.h"
#include "kernels/ops/loss.h"

FORMULA real negated_margin(const real *in) {
    return -in[Y_TRUE] * in[Y_PRED];
}

FORMULA real value(const real *in, const real *p) {
    return softplus(negated_margin(in));
}

FORMULA real slope(const real *in, const real *p) {
    return -in[Y_TRUE] * logistic(negated_margin(in)).rising;
}

FORMULA real target_slope(const real *in, const real *p) {
    return -weighted(logistic(negated_margin(in)).rising, in[Y_PRED]);
}

LOSS(soft_margin_loss, "ln(1 + exp(-y_true * y_pred))", NO_PARAMETERS);
