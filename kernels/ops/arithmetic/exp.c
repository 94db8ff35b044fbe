#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_exp(x);
}

UNARY(exp, "e to the power x", PORT_REAL, ELEMENT_NONE);
