#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return exact_sum(a, -b);
}

BINARY(sub, "a - b", PORT_ARITHMETIC, INTEGER_SUBTRACT);
