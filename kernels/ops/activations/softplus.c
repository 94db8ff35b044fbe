#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

enum { BETA, THRESHOLD };

FORMULA real value(real x, const real *p) {
    const real curved = softplus(p[BETA] * x) / p[BETA];
    return p[BETA] * x > p[THRESHOLD] ? x : curved;
}

FORMULA real slope(real x, const real *p) {
    const real curved = logistic(p[BETA] * x).rising;
    return p[BETA] * x > p[THRESHOLD] ? 1 : curved;
}

ACTIVATION(softplus, "ln(1 + exp(beta * x)) / beta; x where beta * x is above threshold",
           REAL_PARAMETER("beta", 1), REAL_PARAMETER("threshold", 20));
