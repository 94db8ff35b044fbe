// The type that formulas compute in, and the functions that they may call. Formulas select between
// values rather than branch, so that loops over them vectorise.
#pragma once

// Source that is compiled at run time has kernels/jit/prelude.cuh instead.
#ifndef __CUDACC_RTC__
#include "protocol/datatype.h"

#include <float.h>
#include <math.h>
#endif

#if defined(REAL_BITS) && REAL_BITS == 32
typedef float real;
#define REAL_DATATYPE DATATYPE_FP32
#define BY_PRECISION(single, wide) ((real)(single))
#define LIBM(name) name##f
#else
typedef double real;
#define REAL_DATATYPE DATATYPE_FP64
#define BY_PRECISION(single, wide) ((real)(wide))
#define LIBM(name) name
#endif

#define REAL(literal) ((real)(literal))

#ifdef __CUDACC__
#define FORMULA static __device__ __forceinline__ __attribute__((unused))
#else
#define FORMULA HOST_DEVICE
#endif

// glibc has vector versions of these, but declares them only under -ffast-math, which breaks NaN.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__CUDACC__)
#if __GLIBC_PREREQ(2, 35)
__attribute__((simd("notinbranch"))) double exp(double), expm1(double), log(double), log1p(double);
__attribute__((simd("notinbranch"))) real LIBM(tanh)(real), LIBM(erfc)(real);
#endif
#endif

#define real_abs LIBM(fabs)
#define real_copysign LIBM(copysign)
#define real_sqrt LIBM(sqrt)
#define real_tanh LIBM(tanh)
#define real_erfc LIBM(erfc)

// Unlike fmax and fmin, these keep a NaN in x.
#if __CUDA_ARCH__ >= 800 && REAL_BITS == 32
FORMULA float at_least(float x, float lowest) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(lowest));
    return x;
}

FORMULA float at_most(float x, float highest) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(highest));
    return x;
}
#else
FORMULA real at_least(real x, real lowest) {
    return x < lowest ? lowest : x;
}

FORMULA real at_most(real x, real highest) {
    return x > highest ? highest : x;
}
#endif

FORMULA real clamp(real x, real lowest, real highest) {
    return at_most(at_least(x, lowest), highest);
}

// `value`, unless `input` is NaN.
FORMULA real keeping_nan(real input, real value) {
    return isnan(input) ? input : value;
}

// -1, 0 or 1.
FORMULA real sign_of(real x) {
    return real_abs(x) > 0 ? real_copysign(REAL(1), x) : x;
}

#if defined(__CUDACC__) && REAL_BITS == 32
#include "kernels/math/cuda_float.cuh"
#else
// For an x whose reciprocal is a normal number too.
#define real_reciprocal(x) (1 / (x))
// For a divisor that a whole loop shares.
#define real_quotient(x, divisor) ((x) / (divisor))
// For an x up to 1/2.
#define real_log_of_small real_log
#if defined(REAL_BITS) && REAL_BITS == 32
#include "kernels/math/cpu_float.h"
#else
#define real_exp exp
#define real_decay exp
#define real_expm1 expm1
#define real_log log
#define real_log_of_normal log
#define real_log1p log1p
#endif
#endif
