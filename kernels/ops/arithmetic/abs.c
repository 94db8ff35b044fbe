#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_abs(x);
}

UNARY(abs, "The magnitude of x", PORT_ARITHMETIC, INTEGER_ABS);
