#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return larger_of(a, b);
}

BINARY(maximum, "The larger of a and b", PORT_OPERAND, INTEGER_MAXIMUM);
