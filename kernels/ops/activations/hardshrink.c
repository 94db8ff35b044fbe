#include "kernels/ops/activation.h"

enum { LAMBD };

FORMULA real value(real x, const real *p) {
    return real_abs(x) <= p[LAMBD] ? 0 : x;
}

FORMULA real slope(real x, const real *p) {
    return real_abs(x) > p[LAMBD] ? 1 : 0;
}

ACTIVATION(hardshrink, "x where abs(x) is above lambd, else 0", REAL_PARAMETER("lambd", 0.5));
