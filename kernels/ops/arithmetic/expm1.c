#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_expm1(x);
}

UNARY(expm1, "exp(x) - 1, which stays accurate near 0", PORT_REAL, ELEMENT_NONE);
