#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return a + b;
}

BINARY(add, "a + b", PORT_OPERAND, INTEGER_ADD);
