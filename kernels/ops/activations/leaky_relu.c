#include "kernels/math/infinity.h"
#include "kernels/ops/activation.h"

enum { NEGATIVE_SLOPE };

FORMULA real value(real x, const real *p) {
    return x > 0 ? x : p[NEGATIVE_SLOPE] * at_least(x, lowest_for(p[NEGATIVE_SLOPE]));
}

FORMULA real slope(real x, const real *p) {
    return x > 0 ? 1 : p[NEGATIVE_SLOPE];
}

ACTIVATION(leaky_relu, "x above 0, else negative_slope * x",
           REAL_PARAMETER("negative_slope", 0.01));
