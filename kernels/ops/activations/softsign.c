#include "kernels/ops/activation.h"

// From here on the quotient is 1 to the last bit.
#define SATURATED REAL(0x1p60)

FORMULA real value(real x, const real *p) {
    const real size = at_most(real_abs(x), SATURATED);
    return real_copysign(size / (1 + size), x);
}

FORMULA real slope(real x, const real *p) {
    const real reciprocal = 1 / (1 + real_abs(x));
    return reciprocal * reciprocal;
}

ACTIVATION(softsign, "x / (1 + abs(x))", NO_PARAMETERS);
