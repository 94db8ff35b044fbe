#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return at_least(x, 0);
}

FORMULA real slope(real x, const real *p) {
    return x > 0 ? 1 : 0;
}

ACTIVATION(relu, "max(x, 0)", NO_PARAMETERS);
