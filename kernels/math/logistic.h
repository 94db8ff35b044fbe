// The logistic function and its relatives. All start from exp(-|x|), which cannot overflow and
// which the compiler works out once for a formula that calls several of them.
#pragma once

#include "kernels/math/real.h"

// Each is 1 minus the other, without the cancellation.
typedef struct {
    real rising;  // 1 / (1 + exp(-x))
    real falling; // 1 / (1 + exp(x))
} Logistic;

FORMULA real logistic_decay(real x) {
    return real_exp(-real_abs(x));
}

FORMULA Logistic logistic(real x) {
    const real decay = logistic_decay(x);
    const real larger = real_reciprocal(1 + decay);
    const real smaller = decay * larger;
    const Logistic both = {x < 0 ? smaller : larger, x < 0 ? larger : smaller};
    return both;
}

FORMULA real logistic_slope(real x) {
    const real decay = logistic_decay(x);
    return decay * real_reciprocal((1 + decay) * (1 + decay));
}

// ln(1 + exp(x))
FORMULA real softplus(real x) {
    return at_least(x, 0) + real_log1p(logistic_decay(x));
}
