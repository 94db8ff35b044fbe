#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return a - b;
}

BINARY(sub, "a - b", PORT_ARITHMETIC, INTEGER_SUBTRACT);
