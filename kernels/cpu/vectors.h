// Loops run on whole vectors only. A library's vector and scalar functions differ in the last
// place, so a scalar tail would make an element's result depend on where it lies.
#pragma once

#include "kernels/math/real.h"

// A multiple of every instruction set's width.
enum { VECTOR = 16 };

// `count` is a multiple of VECTOR. Saying so twice spares the compiler a loop for the remainder.
#define FOR_VECTORS(index, count)                                                                  \
    _Pragma("omp simd") for (size_t index = 0; index < (count) / VECTOR * VECTOR; index++)
