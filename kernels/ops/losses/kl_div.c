// y_pred holds log-probabilities. So does y_true with log_target; otherwise it holds probabilities.
#include "kernels/math/infinity.h"
#include "kernels/ops/loss.h"

enum { LOG_TARGET = FIRST_PARAMETER };

// As in binary_cross_entropy.
#define LOG_OF_ZERO (-100)

FORMULA real value(const real *in, const real *p) {
    const real target = in[Y_TRUE];
    const real difference = real_log(target) - in[Y_PRED];
    // A target of 0 gives 0, unless y_pred is NaN.
    return target * (target == 0 ? nearest_finite(-in[Y_PRED]) : difference);
}

FORMULA real slope(const real *in, const real *p) {
    return -in[Y_TRUE];
}

// A target that underflowed to 0 must have a finite slope, for its softmax's to cancel.
FORMULA real target_slope(const real *in, const real *p) {
    const real logarithm = real_log(in[Y_TRUE]);
    return unless_masked(in[Y_TRUE], (in[Y_TRUE] == 0 ? LOG_OF_ZERO : logarithm) + 1 - in[Y_PRED]);
}

FORMULA real logs_value(const real *in, const real *p) {
    return weighted(real_exp(in[Y_TRUE]), finite_below(in[Y_TRUE]) - in[Y_PRED]);
}

FORMULA real logs_slope(const real *in, const real *p) {
    return -real_exp(in[Y_TRUE]);
}

FORMULA real logs_target_slope(const real *in, const real *p) {
    return logs_value(in, p) + real_exp(in[Y_TRUE]);
}

LOSS_KERNELS(kl_div, 2, value, slope);
LOSS_KERNELS(kl_div_of_logs, 2, logs_value, logs_slope);
TARGET_KERNEL(kl_div, 2, target_slope);
TARGET_KERNEL(kl_div_of_logs, 2, logs_target_slope);

#ifdef OP_ROW
static const char *const reductions[] = {"mean", "sum", "none", "batchmean", NULL};

static void launch(Lane *lane, const Call *call) {
    if (call->parameters[LOG_TARGET] != 0)
        loss_launch_formulas(lane, call, FORMULA_FOR(call, kl_div_of_logs),
                             &kl_div_of_logs_target_formula);
    else
        loss_launch_formulas(lane, call, FORMULA_FOR(call, kl_div), &kl_div_target_formula);
}
#endif

LOSS_ROW(kl_div, "y_true * (ln(y_true) - y_pred)", launch, .inputs = {LOSS_INPUTS},
         .parameters = {CHOICE_PARAMETER("reduction", REDUCTION_MEAN, reductions),
                        FLAG_PARAMETER("log_target", false)});
