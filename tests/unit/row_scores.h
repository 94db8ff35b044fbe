// Rows of scores with their softmax in float64, and the layouts to try them in. Back ends change
// their method with the length of a row, so those have the lengths around every power of two.
#pragma once

#include "tests/unit/call.h"

// Where the reference's own sum of exponentials is rounded, in units of S.
#define ROUNDED_SUM 1e-3

typedef struct {
    Datatype datatype;
    Axis axis;
    bool masked; // some scores are -inf
} Layout;

typedef struct {
    Axis axis;
    size_t count;
    size_t rows;
    Tensor tensor;
    double *values;
    double *logarithms; // of the probabilities
    double *probabilities;
} Scores;

static inline size_t index_of(Axis axis, size_t row, size_t position) {
    return (row / axis.inner * axis.length + position) * axis.inner + row % axis.inner;
}

#define FOR_ROW(i, axis, row)                                                                      \
    for (size_t i = index_of(axis, row, 0), end = i + (axis).length * (axis).inner; i < end;       \
         i += (axis).inner)

static inline bool one_in(uint64_t chances) {
    return random_bits() % chances == 0;
}

Scores make_scores(Layout layout);

typedef void LayoutCheck(Layout layout);

void check_each_length(LayoutCheck *check);
void check_many_and_strided_rows(LayoutCheck *check);
