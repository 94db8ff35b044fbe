// y_true is a count. y_pred is the logarithm of its rate or, without log_input, the rate.
#include "kernels/math/infinity.h"
#include "kernels/ops/loss.h"

enum { LOG_INPUT = FIRST_PARAMETER, FULL, EPS };

// A rate is infinite long before its logarithm gets here, and then outweighs it.
#define LARGEST_LOG 1000

FORMULA real surprise(real count, real rate, real log_rate) {
    return rate - weighted(count, at_most(log_rate, LARGEST_LOG));
}

FORMULA real value(const real *in, const real *p) {
    return surprise(in[Y_TRUE], real_exp(in[Y_PRED]), in[Y_PRED]);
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

FORMULA real full_value(const real *in, const real *p) {
    return value(in, p) + log_factorial(in[Y_TRUE]);
}

FORMULA real rate_value(const real *in, const real *p) {
    const real constant = log_factorial(in[Y_TRUE]);
    return surprise(in[Y_TRUE], in[Y_PRED], real_log(in[Y_PRED] + p[EPS])) +
           (p[FULL] != 0 ? constant : 0);
}

FORMULA real rate_slope(const real *in, const real *p) {
    const real share = in[Y_TRUE] / (in[Y_PRED] + p[EPS]);
    return in[Y_TRUE] == 0 ? 1 : 1 - share;
}

FORMULA real target_slope(const real *in, const real *p) {
    const real count = at_least(in[Y_TRUE], 1);
    const real by_stirling = real_log(count) + REAL(0.5) / count;
    const real log_of_rate = real_log(in[Y_PRED] + p[EPS]);
    return ((p[FULL] != 0) & (count > 1) ? by_stirling : 0) -
           unless_masked(in[Y_TRUE], p[LOG_INPUT] != 0 ? in[Y_PRED] : log_of_rate);
}

LOSS_KERNELS(poisson_nll_loss, 2, value, slope);
LOSS_KERNELS(poisson_full, 2, full_value, slope);
LOSS_KERNELS(poisson_rate, 2, rate_value, rate_slope);
TARGET_KERNEL(poisson_nll_loss, 2, target_slope);

#ifdef OP_ROW
static void launch(Lane *lane, const Call *call) {
    const Formula *formula = FORMULA_FOR(call, poisson_nll_loss);
    if (call->parameters[FULL] != 0) formula = FORMULA_FOR(call, poisson_full);
    if (call->parameters[LOG_INPUT] == 0) formula = FORMULA_FOR(call, poisson_rate);
    loss_launch_formulas(lane, call, formula, &poisson_nll_loss_target_formula);
}
#endif

LOSS_ROW(poisson_nll_loss, "exp(y_pred) - y_true * y_pred", launch, .inputs = {LOSS_INPUTS},
         .parameters = {REDUCTION_PARAMETER, FLAG_PARAMETER("log_input", true),
                        FLAG_PARAMETER("full", false), RANGE_PARAMETER("eps", 1e-8, 0, DBL_MAX)});
