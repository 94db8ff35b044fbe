// A matrix product, by the device's BLAS library.
#pragma once

#include "kernels/tensor.h"

// result[rows, columns] = left[rows, depth] * right[depth, columns] + bias[columns]
typedef struct {
    Datatype datatype;
    size_t rows;
    size_t columns;
    size_t depth;
    const void *left;
    const void *right;
    const void *bias; // optional
    void *result;
    void *scratch;
    bool left_transposed; // it is stored as [depth, rows]
    bool right_transposed;
    bool tf32; // FP32 factors may be rounded to ten bits
} Product;
