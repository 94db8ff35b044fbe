#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_log(x);
}

UNARY(log, "The natural logarithm", PORT_REAL, ELEMENT_NONE);
