#include "kernels/math/infinity.h"
#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

FORMULA real value(real x, const real *p) {
    return finite_below(x) * logistic(x).rising;
}

FORMULA real slope(real x, const real *p) {
    const Logistic gate = logistic(x);
    return gate.rising * (1 + nearest_finite(x) * gate.falling);
}

ACTIVATION(silu, "x * sigmoid(x)", NO_PARAMETERS);
