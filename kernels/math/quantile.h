// Quantiles of sorted numbers, for both back ends. They round as numpy.quantile does.
#pragma once

#include "protocol/util.h"

#include <math.h>

// A quantile lies `fraction` of the way from the number of rank `below` to that of rank `above`.
typedef struct {
    size_t below;
    size_t above;
    double fraction;
} QuantileRank;

// For the quantile (index + 1) / (count + 1) of one or more numbers.
HOST_DEVICE QuantileRank quantile_rank(size_t index, size_t count, size_t numbers) {
    const volatile double position =
        (double)(numbers - 1) * ((double)(index + 1) / (double)(count + 1));
    const size_t below = (size_t)position;
    const QuantileRank rank = {below, min_size(below + 1, numbers - 1), position - (double)below};
    return rank;
}

// Beside an infinity NumPy gives NaN, which is no use as a boundary; this gives the infinity.
HOST_DEVICE double quantile_between(double below, double above, double fraction) {
    const double gap = above - below;
    if (fraction == 0) return below;
    if (!isfinite(gap)) return below * (1 - fraction) + above * fraction;
    return fraction < 0.5 ? below + gap * fraction : above - gap * (1 - fraction);
}
