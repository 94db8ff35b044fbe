#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return logistic(x).rising;
}

FORMULA real slope(real x, const real *p) {
    return logistic_slope(x);
}

ACTIVATION(sigmoid, "1 / (1 + exp(-x))", NO_PARAMETERS);
