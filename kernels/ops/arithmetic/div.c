#include "kernels/ops/arithmetic.h"

FORMULA real value(real a, real b) {
    return exact_quotient(a, b);
}

BINARY(div, "a / b", PORT_REAL, ELEMENT_NONE);
