// With e = exp(x) and n = e * (e + 2), tanh(ln(1 + e)) is n / (n + 2): one exp serves for all.
#include "kernels/math/infinity.h"
#include "kernels/ops/activation.h"

// From here on, that quotient is 1 to the last bit.
#define SATURATED 20

FORMULA real value(real x, const real *p) {
    const real e = real_exp(at_most(x, SATURATED));
    const real n = e * (e + 2);
    return finite_below(x) * (n / (n + 2));
}

FORMULA real slope(real x, const real *p) {
    const real bounded = clamp(x, -LARGEST_REAL, SATURATED);
    const real e = real_exp(bounded);
    const real n = e * (e + 2);
    const real reciprocal = 1 / (n + 2);
    return reciprocal * (n + bounded * e * 4 * ((e + 1) * reciprocal));
}

ACTIVATION(mish, "x * tanh(ln(1 + exp(x)))", NO_PARAMETERS);
