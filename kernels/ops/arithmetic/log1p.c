#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_log1p(x);
}

UNARY(log1p, "log(1 + x), which stays accurate near 0", PORT_REAL, ELEMENT_NONE);
