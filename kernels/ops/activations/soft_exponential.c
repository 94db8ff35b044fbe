// Exponential for alpha > 0, the identity at 0 and logarithmic below. Training starts at alpha = 0,
// so nothing here may cancel near it.
#include "kernels/ops/activation.h"

// Below this an exponent has underflowed or soon will, and the function is linear to the last bit.
#define NEGLIGIBLE BY_PRECISION(1e-20, 1e-150)

// Where exp() overflows, though its quotient by alpha may not.
#define HUGE_EXPONENT BY_PRECISION(80, 700)
#define EXPONENT_SHIFT 32
#define EXP_OF_SHIFT REAL(78962960182680.695)

// Two finite factors, each scaled down by this, have a finite product.
#define FACTOR_SCALE BY_PRECISION(0x1p-64, 0x1p-512)
#define LOG_OF_SCALES BY_PRECISION(128 * M_LN2, 1024 * M_LN2)

// ln(1 + shift) for shift = -alpha * (x + alpha), also where that product overflows.
FORMULA real log_of_argument(real x, real alpha, real shift) {
    const bool overflows = (alpha < -1) & (shift > BY_PRECISION(FLT_MAX, DBL_MAX));
    const real scale = overflows ? FACTOR_SCALE : 1;
    const real scaled = (-alpha * scale) * ((x + alpha) * scale) - (overflows ? REAL(1) : 0);
    const real usable = (alpha < 0) & (shift > -1) ? scaled : 0;
    return real_log1p(usable) + (overflows ? LOG_OF_SCALES : 0);
}

FORMULA real value(real x, real alpha) {
    const real exponent = alpha * x;
    const real shift = -alpha * (x + alpha);
    const bool huge = exponent > HUGE_EXPONENT;
    const real grown = real_expm1(exponent - (huge ? REAL(EXPONENT_SHIFT) : 0));
    const real shrunk = log_of_argument(x, alpha, shift);
    const real quotient = (alpha > 0 ? grown : shrunk) / real_abs(alpha);
    const real y = alpha > 0 ? quotient * (huge ? EXP_OF_SHIFT : 1) + alpha : quotient;
    // A NaN in x or alpha fails the comparison too.
    return real_abs(alpha * (x + at_most(alpha, 0))) >= NEGLIGIBLE ? y : x + alpha;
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
    const real t = shrinks ? log_of_argument(x, alpha, shift) : alpha * x;
    const real slope = real_exp(shrinks ? -t : t);
    const real reciprocal = 1 / alpha;

    const real y = real_abs(shift) < NEGLIGIBLE ? x + alpha : t * reciprocal;
    const real near = (shrinks ? y : x * slope) * remainder_series(t) * (shrinks ? y : x);
    const real far =
        shrinks ? (t - 1 + slope) * reciprocal : (t - 1) * (slope * reciprocal) + reciprocal;
    const bool is_near = real_abs(t) < BY_PRECISION(0.5, 0.05);
    const real curvature = is_near ? near : far * reciprocal;

    const bool outside = shrinks & (shift <= -1);
    *by_x = keeping_nan(x, outside ? 0 : (alpha == 0 ? 1 : slope));
    *by_alpha = keeping_nan(x, outside ? 0 : curvature + (shrinks ? slope : 1));
}

CHANNEL_ACTIVATION(soft_exponential,
                   "expm1(alpha * x) / alpha + alpha; x at alpha = 0; its inverse below 0", alpha,
                   true, REAL_PARAMETER("alpha", 0));
