// For formulas that have a limit where an input is infinite, and would compute 0 * inf there.
#pragma once

#include "kernels/math/real.h"

#define LARGEST_REAL BY_PRECISION(FLT_MAX, DBL_MAX)

// For an x whose other factor vanishes faster than x grows.
FORMULA real finite_below(real x) {
    return at_least(x, -LARGEST_REAL);
}

FORMULA real nearest_finite(real x) {
#if __CUDA_ARCH__ >= 860 && REAL_BITS == 32
    asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(LARGEST_REAL));
    return x;
#else
    return clamp(x, -LARGEST_REAL, LARGEST_REAL);
#endif
}

// A bound that keeps x from -inf if `slope` is 0. A loop works it out once for a slope that it
// shares.
FORMULA real lowest_for(real slope) {
    return slope == 0 ? -LARGEST_REAL : -REAL(INFINITY);
}

// weight * x, where a weight of 0 cancels an infinity too. NaN stays.
FORMULA real weighted(real weight, real x) {
#ifdef __CUDA_ARCH__
    return weight * (weight == 0 ? nearest_finite(x) : x);
#else
    // A CPU has no one instruction for that clamp.
    return weight * ((weight == 0) & !isnan(x) ? 0 : x);
#endif
}

// The slope by a weight of what weighted() gives. A term that is masked has none: an infinite one
// would be NaN after the softmax or sigmoid whose own slope is 0 there.
FORMULA real unless_masked(real weight, real slope) {
    return (weight == 0) & (real_abs(slope) == REAL(INFINITY)) ? 0 : slope;
}
