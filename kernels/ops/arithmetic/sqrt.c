#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return exact_sqrt(x);
}

UNARY(sqrt, "The square root", PORT_REAL, ELEMENT_NONE);
