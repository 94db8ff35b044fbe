// y_true is a count. y_pred is the logarithm of its rate or, without log_input, the rate.
#include "kernels/ops/loss.h"

enum { LOG_INPUT = FIRST_PARAMETER, FULL, EPS };

// The defaults need no logarithm, and have kernels of their own.
FORMULA real value(const real *in, const real *p) {
    return real_exp(in[Y_PRED]) - in[Y_TRUE] * in[Y_PRED];
}

FORMULA real slope(const real *in, const real *p) {
    return real_exp(in[Y_PRED]) - in[Y_TRUE];
}

// Stirling's approximation of ln(count!).
FORMULA real log_factorial(real count) {
    const real log_count = real_log(at_least(count, 1));
    const real stirling = (count + REAL(0.5)) * log_count - count + REAL(0.91893853320467274178);
    return count <= 1 ? 0 : stirling;
}

FORMULA real rate_of(const real *in, const real *p) {
    const real grown = real_exp(in[Y_PRED]);
    return p[LOG_INPUT] != 0 ? grown : in[Y_PRED];
}

FORMULA real general_value(const real *in, const real *p) {
    const real logarithm = real_log(in[Y_PRED] + p[EPS]);
    const real constant = log_factorial(in[Y_TRUE]);
    const real log_rate = p[LOG_INPUT] != 0 ? in[Y_PRED] : logarithm;
    return rate_of(in, p) - in[Y_TRUE] * log_rate + (p[FULL] != 0 ? constant : 0);
}

FORMULA real general_slope(const real *in, const real *p) {
    const real by_log_rate = rate_of(in, p) - in[Y_TRUE];
    return p[LOG_INPUT] != 0 ? by_log_rate : 1 - in[Y_TRUE] / (in[Y_PRED] + p[EPS]);
}

LOSS_KERNELS(poisson_nll_loss, 2, value, slope);
LOSS_KERNELS(poisson_general, 2, general_value, general_slope);

#ifdef OP_ROW
static void launch(Lane *lane, const Call *call) {
    const bool general = call->parameters[LOG_INPUT] == 0 || call->parameters[FULL] != 0;
    loss_launch_formula(lane, call,
                        general ? FORMULA_FOR(call, poisson_general)
                                : FORMULA_FOR(call, poisson_nll_loss));
}
#endif

LOSS_ROW(poisson_nll_loss, "exp(y_pred) - y_true * y_pred", launch, .inputs = {LOSS_INPUTS},
         .parameters = {REDUCTION_PARAMETER, FLAG_PARAMETER("log_input", true),
                        FLAG_PARAMETER("full", false), RANGE_PARAMETER("eps", 1e-8, 0, DBL_MAX)});
