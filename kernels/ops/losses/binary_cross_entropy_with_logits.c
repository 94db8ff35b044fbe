#include "kernels/ops/logistic.h"
#include "kernels/ops/loss.h"

enum { WEIGHT = Y_TRUE + 1, POS_WEIGHT };

FORMULA real value(const real *in, const real *p) {
    const real if_true = in[POS_WEIGHT] * in[Y_TRUE] * softplus(-in[Y_PRED]);
    return in[WEIGHT] * (if_true + (1 - in[Y_TRUE]) * softplus(in[Y_PRED]));
}

FORMULA real slope(const real *in, const real *p) {
    const Logistic predicted = logistic(in[Y_PRED]);
    const real if_true = in[POS_WEIGHT] * in[Y_TRUE] * predicted.falling;
    return in[WEIGHT] * ((1 - in[Y_TRUE]) * predicted.rising - if_true);
}

LOSS_KERNELS(binary_cross_entropy_with_logits, 4, value, slope);
LOSS_ROW(binary_cross_entropy_with_logits,
         "binary_cross_entropy of sigmoid(y_pred), its y_true term scaled by pos_weight",
         loss_launch, .inputs = {LOSS_INPUTS, WEIGHT_INPUT("weight"), WEIGHT_INPUT("pos_weight")},
         .parameters = {REDUCTION_PARAMETER});
