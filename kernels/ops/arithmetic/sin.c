#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_sin(x);
}

UNARY(sin, "The sine", PORT_REAL, ELEMENT_NONE);
