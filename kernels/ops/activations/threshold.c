#include "kernels/ops/activation.h"

enum { THRESHOLD, VALUE };

FORMULA real value(real x, const real *p) {
    return x <= p[THRESHOLD] ? p[VALUE] : x;
}

FORMULA real slope(real x, const real *p) {
    return x > p[THRESHOLD] ? 1 : 0;
}

ACTIVATION(threshold, "x above threshold, else value", REAL_PARAMETER("threshold", NAN),
           REAL_PARAMETER("value", NAN));
