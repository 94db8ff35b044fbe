#include "kernels/math/infinity.h"
#include "kernels/math/logistic.h"
#include "kernels/ops/loss.h"

enum { WEIGHT = Y_TRUE + 1, POS_WEIGHT };

// if_true * softplus(-x) + if_false * softplus(x). Only one of the two grows with x.
FORMULA real weighted_surprise(real x, real if_true, real if_false) {
    const real growing = x < 0 ? if_true : if_false;
    const real bounded = (if_true + if_false) * real_log1p(logistic_decay(x));
    return growing == 0 ? bounded : bounded + growing * real_abs(x);
}

FORMULA real value(const real *in, const real *p) {
    return weighted_surprise(in[Y_PRED], in[WEIGHT] * in[POS_WEIGHT] * in[Y_TRUE],
                             in[WEIGHT] * (1 - in[Y_TRUE]));
}

FORMULA real slope(const real *in, const real *p) {
    const Logistic predicted = logistic(in[Y_PRED]);
    const real if_true = in[POS_WEIGHT] * in[Y_TRUE] * predicted.falling;
    return in[WEIGHT] * ((1 - in[Y_TRUE]) * predicted.rising - if_true);
}

FORMULA real target_slope(const real *in, const real *p) {
    const real mistaken = in[Y_PRED] < 0 ? in[Y_TRUE] : 1 - in[Y_TRUE];
    return unless_masked(mistaken,
                         weighted_surprise(in[Y_PRED], in[WEIGHT] * in[POS_WEIGHT], -in[WEIGHT]));
}

LOSS_KERNELS(binary_cross_entropy_with_logits, 4, value, slope);
TARGET_KERNEL(binary_cross_entropy_with_logits, 4, target_slope);
LOSS_ROW(binary_cross_entropy_with_logits,
         "binary_cross_entropy of sigmoid(y_pred), its y_true term scaled by pos_weight",
         loss_launch, .inputs = {LOSS_INPUTS, WEIGHT_INPUT("weight"), WEIGHT_INPUT("pos_weight")},
         .target_formula = &binary_cross_entropy_with_logits_target_formula,
         .parameters = {REDUCTION_PARAMETER});
