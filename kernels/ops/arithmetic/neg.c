#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return -x;
}

UNARY(neg, "-x", PORT_ARITHMETIC, INTEGER_NEGATE);
