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

// Of the two outcomes, only the rarer can reach the limit, and only the likelier has a logarithm
// near zero. Telling them apart spares each logarithm the other's care.
FORMULA real log_chance(const real *in, bool outcome) {
    const bool true_is_rarer = in[Y_PRED] < REAL(0.5);
    const real least = true_is_rarer ? in[Y_PRED] : 1 - in[Y_PRED];
    const real rarer = at_least(real_log_of_small(least), LOWEST_LOG);
    const real likelier = real_log1p(-least);
    return true_is_rarer == outcome ? rarer : likelier;
}

FORMULA real value(const real *in, const real *p) {
    return checked_weight(in) *
           ((in[Y_TRUE] - 1) * log_chance(in, false) - in[Y_TRUE] * log_chance(in, true));
}

FORMULA real slope(const real *in, const real *p) {
    const real variance = at_least(variance_of(in[Y_PRED]), LEAST_VARIANCE);
    return checked_weight(in) * (in[Y_PRED] - in[Y_TRUE]) * real_reciprocal(variance);
}

FORMULA real target_slope(const real *in, const real *p) {
    return checked_weight(in) * (log_chance(in, false) - log_chance(in, true));
}

LOSS_KERNELS(binary_cross_entropy, 3, value, slope);
TARGET_KERNEL(binary_cross_entropy, 3, target_slope);
LOSS_ROW(binary_cross_entropy, "-weight * (y_true * ln(y_pred) + (1 - y_true) * ln(1 - y_pred))",
         loss_launch, .inputs = {LOSS_INPUTS, WEIGHT_INPUT("weight")},
         .target_formula = &binary_cross_entropy_target_formula,
         .parameters = {REDUCTION_PARAMETER});
