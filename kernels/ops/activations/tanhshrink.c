// Near 0 the difference cancels, so there it comes from the continued fraction
// tanh(x) = x / (1 + x^2 / (3 + x^2 / (5 + ...))), cut off after 9.
#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    const real square = x * x;
    const real decay = real_exp(-2 * real_abs(x));
    const bool near = real_abs(x) < BY_PRECISION(0.8, 0.17);
    const real numerator = near ? x * square * (315 + 14 * square) : real_copysign(1 - decay, -x);
    const real denominator = near ? 945 + square * (420 + 15 * square) : 1 + decay;
    return numerator / denominator + (near ? 0 : x);
}

FORMULA real slope(real x, const real *p) {
    const real tangent = real_tanh(x);
    return tangent * tangent;
}

ACTIVATION(tanhshrink, "x - tanh(x)", NO_PARAMETERS);
