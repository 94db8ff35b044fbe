// Sums over a warp, a block and a grid, each in a fixed order.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/math/scalar.h"

// Every lane gets the sum over its group of `width` neighbours, a power of two.
template <typename Real>
DEVICE Real warp_sum(Real value, unsigned width = WARP) {
#pragma unroll
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
        if (distance < width)
            value += __shfl_xor_sync(ALL_LANES, value, static_cast<int>(distance));
    return value;
}

template <typename Real>
DEVICE Real warp_max(Real value, unsigned width) {
#pragma unroll
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
        if (distance < width)
            value = fmax(value, __shfl_xor_sync(ALL_LANES, value, static_cast<int>(distance)));
    return value;
}

// For blocks of BLOCK threads. Thread 0 gets the sum.
DEVICE double block_sum(double value) {
    __shared__ double warp_sums[BLOCK / WARP];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    if (threadIdx.x >= WARP) return 0;
    return warp_sum(warp_sums[threadIdx.x % (BLOCK / WARP)], BLOCK / WARP);
}

// A sum in one launch: each block leaves its part, and whichever ends last adds them up.
struct GridSum {
    void *result; // NULL: no sum is wanted
    Datatype datatype;
    double divisor;
    LaneMemory *memory;

    // Every thread of the grid calls this once.
    DEVICE_MEMBER void add(double value) const {
        double sum = block_sum(value);
        if (gridDim.x > 1) {
            if (!is_last_to_leave(sum)) return;
            sum = block_sum(own_share_of_parts());
        }
        if (threadIdx.x == 0) store_double(result, datatype, 0, sum / divisor);
    }

    DEVICE_MEMBER bool is_last_to_leave(double part) const {
        bool last = false;
        if (threadIdx.x == 0) {
            memory->partial_sums[blockIdx.x] = part;
            __threadfence();
            last = atomicInc(&memory->blocks_done, gridDim.x - 1) == gridDim.x - 1;
            if (last) __threadfence();
        }
        return __syncthreads_or(last);
    }

    DEVICE_MEMBER double own_share_of_parts() const {
        double sum = 0;
#pragma unroll 16
        for (unsigned block = threadIdx.x; block < gridDim.x; block += BLOCK)
            sum += __ldcg(&memory->partial_sums[block]);
        return sum;
    }
};

static inline GridSum grid_sum(Lane *lane, const Tensor *result, double divisor) {
    return {result->data, result->datatype, divisor, cuda_lane(lane)->memory};
}

// At least one block, since an empty sum has a result too.
static inline Grid grid_for_sum(size_t tiles) {
    constexpr size_t MAX_SUM_BLOCKS = 4096;
    return {max_size(1, min_size(tiles, MAX_SUM_BLOCKS))};
}
