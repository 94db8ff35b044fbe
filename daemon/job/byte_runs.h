// Where a call's elements lie in a batch's tensor, whose lengths may be greater than the call's.
#pragma once

#include "daemon/graph/graph.h"

// The call's own bytes, in order, are `count` runs of equal size.
typedef struct {
    size_t count;
    size_t bytes;
    size_t start; // of the first, in the batch's tensor
    size_t end;   // of the call's rows there
    Shape runs;   // how they are arranged
    size_t strides[MAX_RANK];
} Runs;

// `first` is the position along dimension 0 at which the call's begin.
Runs runs_within(const ValueType *whole, const Shape *part, size_t first);
// In the batch's tensor.
size_t run_offset(const Runs *runs, size_t run);
