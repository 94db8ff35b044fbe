// y_pred holds log-probabilities. So does y_true with log_target; otherwise it holds probabilities.
#include "kernels/ops/loss.h"

enum { LOG_TARGET = FIRST_PARAMETER };

FORMULA real value(const real *in, const real *p) {
    const real target = in[Y_TRUE];
    // 0 * ln(0) counts as 0.
    return target * (real_log(target + (target == 0 ? REAL(1) : 0)) - in[Y_PRED]);
}

FORMULA real slope(const real *in, const real *p) {
    return -in[Y_TRUE];
}

FORMULA real log_target_value(const real *in, const real *p) {
    return real_exp(in[Y_TRUE]) * (in[Y_TRUE] - in[Y_PRED]);
}

FORMULA real log_target_slope(const real *in, const real *p) {
    return -real_exp(in[Y_TRUE]);
}

LOSS_KERNELS(kl_div, 2, value, slope);
LOSS_KERNELS(kl_div_log_target, 2, log_target_value, log_target_slope);

#ifdef OP_ROW
static const char *const reductions[] = {"mean", "sum", "none", "batchmean", NULL};

static void launch(Lane *lane, const Call *call) {
    const bool log_target = call->parameters[LOG_TARGET] != 0;
    loss_launch_formula(
        lane, call, log_target ? FORMULA_FOR(call, kl_div_log_target) : FORMULA_FOR(call, kl_div));
}
#endif

LOSS_ROW(kl_div, "y_true * (ln(y_true) - y_pred)", launch, .inputs = {LOSS_INPUTS},
         .parameters = {CHOICE_PARAMETER("reduction", REDUCTION_MEAN, reductions),
                        FLAG_PARAMETER("log_target", false)});
