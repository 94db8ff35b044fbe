// The gradient of an embedding: each row of the table gets the sum of the rows whose index names
// it.
#pragma once

#include "kernels/tensor.h"

typedef struct {
    Tensor index;
    Tensor rows;  // one for each index
    Tensor table; // zero beforehand; FP32 or of a half type
    size_t width; // of a row
    void *scratch;
} RowSums;
