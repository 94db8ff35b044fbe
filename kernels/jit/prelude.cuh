// What formulas take from the C library, none of whose headers NVRTC has.
#pragma once

#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FFFFFFF)
#define FLT_MIN 0x1p-126F
#define FLT_MAX 0x1.fffffep127F
#define FLT_EPSILON 0x1p-23F
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.44269504088896340736
#define M_PI 3.14159265358979323846
#define M_SQRT1_2 0.70710678118654752440

// These are long, and a kernel would have a copy for each of a thread's elements.
#define OUT_OF_LINE(type, name)                                                                    \
    static __device__ __noinline__ type name##_once(type x) {                                      \
        return name(x);                                                                            \
    }

static __device__ __noinline__ float powf_once(float x, float y) {
    return powf(x, y);
}

static __device__ __noinline__ double pow_once(double x, double y) {
    return pow(x, y);
}

OUT_OF_LINE(float, sinf)
OUT_OF_LINE(float, cosf)
OUT_OF_LINE(double, sin)
OUT_OF_LINE(double, cos)
OUT_OF_LINE(double, exp)
OUT_OF_LINE(double, expm1)
OUT_OF_LINE(double, log)
OUT_OF_LINE(double, log1p)
OUT_OF_LINE(double, tanh)
OUT_OF_LINE(double, erf)
OUT_OF_LINE(double, erfc)

#define powf(...) powf_once(__VA_ARGS__)
#define sinf(...) sinf_once(__VA_ARGS__)
#define cosf(...) cosf_once(__VA_ARGS__)
#define pow(...) pow_once(__VA_ARGS__)
#define sin(...) sin_once(__VA_ARGS__)
#define cos(...) cos_once(__VA_ARGS__)
#define exp(...) exp_once(__VA_ARGS__)
#define expm1(...) expm1_once(__VA_ARGS__)
#define log(...) log_once(__VA_ARGS__)
#define log1p(...) log1p_once(__VA_ARGS__)
#define tanh(...) tanh_once(__VA_ARGS__)
#define erf(...) erf_once(__VA_ARGS__)
#define erfc(...) erfc_once(__VA_ARGS__)
