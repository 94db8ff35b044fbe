// Adds up the partial sums that a formula with a learned value for each channel leaves. They are
// [outer, channels, inner], in FP32 or FP64, and lie at the start of the scratch.
#pragma once

#include "kernels/cuda/cuda.cuh"

size_t partial_sums_scratch(Axis axis, Datatype datatype);
void add_partial_sums(Lane *lane, Tensor sums, Axis axis, const Tensor *to, double divisor);
