#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return x * x;
}

UNARY(square, "x * x", PORT_ARITHMETIC, INTEGER_SQUARE);
