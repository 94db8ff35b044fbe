// Exponential for alpha > 0, the identity at 0 and logarithmic below. Training starts at alpha = 0,
// so nothing here may cancel near it.
#include "kernels/math/infinity.h"
#include "kernels/ops/activation.h"

// Below this an exponent has underflowed or soon will, and the function is linear to the last bit.
#define NEGLIGIBLE BY_PRECISION(1e-20, 1e-150)

// Two finite factors, each scaled down by this, have a finite product.
#define FACTOR_SCALE BY_PRECISION(0x1p-64, 0x1p-512)
#define LOG_OF_SCALES BY_PRECISION(128 * M_LN2, 1024 * M_LN2)

// ln(1 + rate * argument), also where that product overflows; 0 where it has none.
FORMULA real log_of_growth(real rate, real argument) {
    const real product = rate * argument;
    const bool overflows = product > BY_PRECISION(FLT_MAX, DBL_MAX);
    const real scaled = (at_least(rate, 1) * FACTOR_SCALE) * (argument * FACTOR_SCALE) - 1;
    const real excess = overflows ? scaled : product;
    const real logarithm = real_log1p(excess <= -1 ? 0 : excess);
    return overflows ? logarithm + LOG_OF_SCALES : logarithm;
}

// expm1(t) is h * (h + 2) for h = expm1(t / 2), and h / alpha is finite wherever the result is.
FORMULA real value(real x, real alpha) {
    const real rate = real_abs(alpha);
    const real argument = x + at_most(alpha, 0);
    const real half_grown = real_expm1(rate * argument * REAL(0.5));
    const real shrunk = log_of_growth(rate, argument);
    const real quotient = real_quotient(alpha < 0 ? shrunk : half_grown, rate);
    const real y = alpha < 0 ? quotient : quotient * (half_grown + 2) + alpha;
    // A NaN in x or alpha fails the comparison too.
    return real_abs(rate * argument) >= NEGLIGIBLE ? y : x + alpha;
}

// (exp(-t) - 1 + t) / t^2 near t = 0.
FORMULA real remainder_series(real t) {
    real sum = REAL(1.0 / 40320);
    sum = REAL(1.0 / 5040) - t * sum;
    sum = REAL(1.0 / 720) - t * sum;
    sum = REAL(1.0 / 120) - t * sum;
    sum = REAL(1.0 / 24) - t * sum;
    sum = REAL(1.0 / 6) - t * sum;
    return REAL(0.5) - t * sum;
}

// Both branches have dy/dx = exp(+-t), with t = alpha * x above zero and ln(u) below, and the same
// remainder of exp(-t) in dy/dalpha.
FORMULA void slopes(real x, real alpha, real *by_x, real *by_alpha) {
    const bool shrinks = alpha < 0;
    const real shift = -alpha * (x + alpha);
    const real logarithm = log_of_growth(-alpha, x + alpha);
    const real t = shrinks ? logarithm : (alpha == 0 ? 0 : finite_below(alpha * x));
    const real slope = real_exp(shrinks ? -t : t);
    const real reciprocal = 1 / alpha;

    const real y = real_abs(shift) < NEGLIGIBLE ? x + alpha : t * reciprocal;
    const real near = (shrinks ? y : x * slope) * remainder_series(t) * (shrinks ? y : x);
    const real far =
        shrinks ? (t - 1 + slope) * reciprocal : (t - 1) * (slope * reciprocal) + reciprocal;
    const bool is_near = real_abs(t) < BY_PRECISION(0.5, 0.05);
    const real curvature = is_near ? near : far * reciprocal;

    const bool outside = shrinks & (shift <= -1);
    *by_x = keeping_nan(x, outside ? 0 : slope);
    *by_alpha = keeping_nan(x, outside ? 0 : curvature + (shrinks ? slope : 1));
}

CHANNEL_ACTIVATION(soft_exponential,
                   "expm1(alpha * x) / alpha + alpha; x at alpha = 0; its inverse below 0", alpha,
                   true, REAL_PARAMETER("alpha", 0));
