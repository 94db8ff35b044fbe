#pragma once

#include "kernels/tensor.h"

#define MAX_BOUNDARIES ((size_t)INT32_MAX)

// Counts the boundaries below each x, exactly, whatever the two types. Boundaries that descend or
// hold NaN are a fault.
typedef struct {
    Tensor x;
    Tensor boundaries; // absent: evenly spaced from low to high
    size_t boundary_count;
    double low;
    double high;
    bool right;     // a boundary equal to x counts too
    bool histogram; // the result is how often each count occurs, as INT64
    Tensor result;
    void *scratch;
} Digitize;

static inline size_t digitize_scratch(size_t boundary_count) {
    return 2 * sizeof(double) * boundary_count;
}
