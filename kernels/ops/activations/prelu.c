#include "kernels/math/infinity.h"
#include "kernels/ops/activation.h"

FORMULA real value(real x, real weight) {
    return x > 0 ? keeping_nan(weight, x) : weight * at_least(x, lowest_for(weight));
}

FORMULA void slopes(real x, real weight, real *by_x, real *by_weight) {
    *by_x = x > 0 ? 1 : weight;
    *by_weight = at_most(x, 0);
}

CHANNEL_ACTIVATION(prelu, "x above 0, else weight * x", weight, false, NO_PARAMETERS);
