#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return -softplus(-x);
}

FORMULA real slope(real x, const real *p) {
    return logistic(x).falling;
}

ACTIVATION(logsigmoid, "ln(sigmoid(x))", NO_PARAMETERS);
