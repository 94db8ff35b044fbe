// The functions that arithmetic needs beyond real.h, where being right to the last place or at
// every edge counts for more than speed.
#pragma once

#include "kernels/math/real.h"

// As in real.h, glibc's vector versions.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__CUDACC__)
#if __GLIBC_PREREQ(2, 35)
__attribute__((simd("notinbranch"))) real LIBM(sin)(real), LIBM(cos)(real), LIBM(erf)(real);
__attribute__((simd("notinbranch"))) real LIBM(pow)(real, real);
#endif
#endif

#define real_sin LIBM(sin)
#define real_cos LIBM(cos)
#define real_erf LIBM(erf)
#define real_pow LIBM(pow)
#define real_floor LIBM(floor)

// CUDA is built with approximate ones, by which floor(6 / 3) might be 1. And in a fused kernel it
// would add a product before rounding it, by which x - x might not be 0.
#if defined(__CUDACC__) && !defined(IS_COARSE)
#if REAL_BITS == 32
#define exact_sum __fadd_rn
#define exact_quotient __fdiv_rn
#define exact_sqrt __fsqrt_rn
#else
#define exact_sum __dadd_rn
#define exact_quotient __ddiv_rn
#define exact_sqrt __dsqrt_rn
#endif
#else
#define exact_sum(a, b) ((a) + (b))
#define exact_quotient(a, b) ((a) / (b))
#define exact_sqrt real_sqrt
#endif

// These two keep a NaN on either side.
FORMULA real smaller_of(real a, real b) {
    return (a < b) | isnan(a) ? a : b;
}

FORMULA real larger_of(real a, real b) {
    return (a > b) | isnan(a) ? a : b;
}
