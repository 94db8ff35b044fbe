#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return exact_sum(a, b);
}

BINARY(add, "a + b", PORT_OPERAND, INTEGER_ADD);
