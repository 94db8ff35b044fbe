#include "kernels/ops/arithmetic.h"

FORMULA real value(real x) {
    return real_cos(x);
}

UNARY(cos, "The cosine", PORT_REAL, ELEMENT_NONE);
