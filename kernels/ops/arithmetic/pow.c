#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return keeping_nan(a, keeping_nan(b, real_pow(a, b)));
}

BINARY(pow, "a to the power b", PORT_ARITHMETIC, INTEGER_POWER);
