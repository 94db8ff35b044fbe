#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return smaller_of(a, b);
}

BINARY(minimum, "The smaller of a and b", PORT_OPERAND, INTEGER_MINIMUM);
