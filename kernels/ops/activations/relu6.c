#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return clamp(x, 0, 6);
}

FORMULA real slope(real x, const real *p) {
    return (x > 0) & (x < 6) ? 1 : 0;
}

ACTIVATION(relu6, "min(max(x, 0), 6)", NO_PARAMETERS);
