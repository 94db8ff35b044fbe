#include "kernels/ops/logistic.h"
#include "kernels/ops/loss.h"

FORMULA real value(const real *in, const real *p) {
    return softplus(-in[Y_TRUE] * in[Y_PRED]);
}

FORMULA real slope(const real *in, const real *p) {
    return -in[Y_TRUE] * logistic(-in[Y_TRUE] * in[Y_PRED]).rising;
}

LOSS(soft_margin_loss, "ln(1 + exp(-y_true * y_pred))", NO_PARAMETERS);
