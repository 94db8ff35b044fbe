#include "kernels/ops/loss.h"

enum { WEIGHT = Y_TRUE + 1 };

// PyTorch's limits, which keep a prediction of exactly 0 or 1 finite.
#define LOWEST_LOG (-100)
#define LEAST_VARIANCE REAL(1e-12F)

FORMULA real variance_of(real probability) {
    return probability * (1 - probability);
}

// NaN unless both inputs are probabilities.
FORMULA real checked_weight(const real *in) {
    const bool outside = (variance_of(in[Y_PRED]) < 0) | (variance_of(in[Y_TRUE]) < 0);
    return outside ? REAL(NAN) : in[WEIGHT];
}

FORMULA real log_if_true(const real *in) {
    return at_least(real_log(in[Y_PRED]), LOWEST_LOG);
}

FORMULA real log_if_false(const real *in) {
    return at_least(real_log1p(-in[Y_PRED]), LOWEST_LOG);
}

FORMULA real value(const real *in, const real *p) {
    return checked_weight(in) *
           ((in[Y_TRUE] - 1) * log_if_false(in) - in[Y_TRUE] * log_if_true(in));
}

FORMULA real slope(const real *in, const real *p) {
    const real variance = at_least(variance_of(in[Y_PRED]), LEAST_VARIANCE);
    return checked_weight(in) * (in[Y_PRED] - in[Y_TRUE]) * real_reciprocal(variance);
}

FORMULA real target_slope(const real *in, const real *p) {
    return checked_weight(in) * (log_if_false(in) - log_if_true(in));
}

LOSS_KERNELS(binary_cross_entropy, 3, value, slope);
TARGET_KERNEL(binary_cross_entropy, 3, target_slope);
LOSS_ROW(binary_cross_entropy, "-weight * (y_true * ln(y_pred) + (1 - y_true) * ln(1 - y_pred))",
         loss_launch, .inputs = {LOSS_INPUTS, WEIGHT_INPUT("weight")},
         .target_formula = &binary_cross_entropy_target_formula,
         .parameters = {REDUCTION_PARAMETER});
