// Several sums along an axis, which share a launch where they can.
#pragma once

#include "kernels/cuda/cuda.cuh"

constexpr size_t MOST_SUMS_AT_ONCE = 8;

// As for cuda_sum_axis().
struct SumOfDoubles {
    void *from;
    Axis axis;
    void *to;
    Datatype to_datatype;
    double divisor;
};

void cuda_sum_doubles(Lane *lane, const SumOfDoubles *sums, size_t count);
