#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return sign_of(x);
}

UNARY(sign, "-1, 0 or 1, as x is below, at or above 0", PORT_ARITHMETIC, INTEGER_SIGN);
