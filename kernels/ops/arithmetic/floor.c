#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_floor(x);
}

UNARY(floor, "The greatest whole number that is not above x", PORT_ARITHMETIC, ELEMENT_COPY);
