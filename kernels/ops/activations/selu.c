#include "kernels/ops/activation.h"

// With these, inputs of mean 0 and variance 1 give outputs of the same.
#define ALPHA REAL(1.6732632423543772848)
#define SCALE REAL(1.0507009873554804934)

FORMULA real value(real x, const real *p) {
    const real below = SCALE * ALPHA * real_expm1(at_most(x, 0));
    return x > 0 ? SCALE * x : below;
}

FORMULA real slope(real x, const real *p) {
    const real below = SCALE * ALPHA * real_exp(at_most(x, 0));
    return x > 0 ? SCALE : below;
}

ACTIVATION(selu, "1.0507 * elu(x) with alpha = 1.6733", NO_PARAMETERS);
