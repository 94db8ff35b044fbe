// The few expressions that every layer needs.
#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#ifdef __CUDACC__
#define HOST_DEVICE static __host__ __device__ __forceinline__
#else
#define HOST_DEVICE static inline __attribute__((always_inline, unused))
#endif

HOST_DEVICE size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

HOST_DEVICE size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

HOST_DEVICE size_t divide_up(size_t value, size_t divisor) {
    return (value + divisor - 1) / divisor;
}

HOST_DEVICE size_t round_up(size_t value, size_t multiple) {
    return divide_up(value, multiple) * multiple;
}
