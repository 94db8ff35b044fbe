#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_erf(x);
}

UNARY(erf, "The error function", PORT_REAL, ELEMENT_NONE);
