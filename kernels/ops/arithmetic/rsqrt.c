#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return 1 / real_sqrt(x);
}

UNARY(rsqrt, "1 / sqrt(x)", PORT_REAL, ELEMENT_NONE);
