#include "kernels/ops/activation.h"

enum { LAMBD };

FORMULA real value(real x, const real *p) {
    return x - clamp(x, -p[LAMBD], p[LAMBD]);
}

FORMULA real slope(real x, const real *p) {
    return real_abs(x) > p[LAMBD] ? 1 : 0;
}

ACTIVATION(softshrink, "x moved toward 0 by lambd, and no further",
           RANGE_PARAMETER("lambd", 0.5, 0, DBL_MAX));
