// Softmax and all that is built on it, with each row read from memory once.
//
// A team of threads takes a row: a few lanes of a warp, a block, or a cluster of blocks. Each
// thread takes its share a batch at a time, and keeps running totals. Its last batch stays in
// registers and the earlier ones in shared memory, so the team can pool its totals and write the
// result without reading the row again. Only what does not fit on the chip is read twice.
#pragma once

#include "kernels/cuda/class_targets.cuh"

enum class RowMode : uint8_t {
    SOFTMAX,
    LOG_SOFTMAX,
    SOFTMAX_GRADIENT,
    LOG_SOFTMAX_GRADIENT,
    ONE_CLASS,      // cross_entropy with indices
    SPREAD_CLASSES, // ...with probabilities, or smoothing
};

constexpr __host__ __device__ bool has_partners(RowMode mode) {
    return mode == RowMode::SOFTMAX_GRADIENT || mode == RowMode::LOG_SOFTMAX_GRADIENT ||
           mode == RowMode::SPREAD_CLASSES;
}

// A unit is a pack, or one element of a row that is not contiguous.
constexpr __host__ __device__ int batch_units(RowMode mode) {
    return has_partners(mode) ? 2 : 4;
}

constexpr unsigned MAX_ROW_BLOCK = 512;
constexpr unsigned MAX_CLUSTER = 8;

struct RowJob {
    const void *x;
    const void *partner; // the upstream gradient, or the target probabilities
    void *result;        // NULL for a loss without its gradient
    Datatype datatype;
    Axis axis;
    ClassTargets targets;

    // Set by cuda_launch_rows().
    bool packed;
    bool aligned;
    unsigned team;       // its threads
    unsigned team_shift; // log2 of that if it fits a warp, and otherwise of its blocks
    size_t batches;
    unsigned held_batches; // in shared memory
};

void cuda_launch_rows(Lane *lane, RowMode mode, RowJob job);

using RowKernel = void(RowJob);
RowKernel *row_kernel_cuda_32(RowMode mode, const RowJob &job);
RowKernel *row_kernel_cuda_64(RowMode mode, const RowJob &job);
