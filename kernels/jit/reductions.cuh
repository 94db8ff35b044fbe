// What a fusion's reductions share. Each goes in an order that follows from the shapes alone.
//
// Up to a few thousand terms are added in the fusion's precision, and a mean's are scaled by a
// power of two so that they cannot overflow. Those parts are added in double.
#pragma once

#include "kernels/jit/operations.cuh"
#include "kernels/jit/packs.cuh"

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

// Lanes past the row's end become `filler`.
INLINE void mask(const Tile &tile, int pack, const Lanes &values, real filler, Lanes &masked) {
    FOR_LANES(i) masked[i] = values[i];
    if (tile.lanes(pack) >= LANES) return;
    asm volatile(""); // keeps this rare work a branch
    FOR_LANES(i)
        if (i >= tile.lanes(pack)) masked[i] = filler;
}

struct Adding {
    template <typename Value>
    static INLINE Value join(Value a, Value b) {
        return a + b;
    }
};

template <int SIGN>
struct Ranking {
    static INLINE real join(real a, real b) {
        return SIGN > 0 ? larger_of(a, b) : smaller_of(a, b);
    }
};

// Every thread gets the result for its group of `width` neighbours, or for its warp if less. With
// no branch, several of these overlap.
template <typename Fold, typename Value>
INLINE Value across_warp(Value value, unsigned width) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const Value other = __shfl_xor_sync(ALL_LANES, value, distance);
        if (distance < width) value = Fold::join(value, other);
    }
    return value;
}

// `shared` has a value for each warp of the block.
template <typename Fold, typename Value>
INLINE Value across_warps(const Value *shared, unsigned team) {
    const unsigned warps = team / WARP;
    const Value *own = shared + (threadIdx.x / WARP & ~(warps - 1));
    Value value = Fold::join(own[0], own[1]);
#pragma unroll 1
    for (unsigned i = 2; i < warps; i += 2)
        value = Fold::join(value, Fold::join(own[i], own[i + 1]));
    return value;
}

// Of a row, from the sum of its weighted terms.
INLINE real mean_from(real sum, const Word &word) {
#if defined(IS_COARSE) && REAL_BITS == 32
    return sum * real_reciprocal(word.mean.divisor);
#else
    return exact_quotient(sum, BY_PRECISION(word.mean.divisor, word.wide));
#endif
}

// For a sum of rows that is an output: the row's place among all, once they are ordered by the sum
// that each goes to.
__device__ __noinline__ size_t line_of(size_t sums, size_t row, size_t rows) {
    return sums == rows ? row : row % sums * (rows / sums) + row / sums;
}

// Each block leaves a part.
struct Total {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / MOST_PER_PIECE, 1);
    double sum = 0;
    real of_piece = 0;

    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        Lanes terms;
        mask(tile, pack, values, 0, terms);
        FOR_LANES(i) of_piece = fma(terms[i], WEIGHT, of_piece);
    }

    INLINE void add_row(const Tile &tile, real value) {
        if (tile.leads_row()) of_piece = value * WEIGHT;
    }

    INLINE void end_piece() {
        sum += static_cast<double>(of_piece);
        of_piece = 0;
    }

    INLINE double of_block() const {
        __shared__ double shared[LARGEST_TEAM / WARP];
        const double of_warp = across_warp<Adding>(sum, WARP);
        __syncthreads();
        if (threadIdx.x % WARP == 0) shared[threadIdx.x / WARP] = of_warp;
        __syncthreads();
        return across_warps<Adding>(shared, blockDim.x) / WEIGHT;
    }

    INLINE void leave(const Tile &, const Word &output) const {
        const double part = of_block();
        if (threadIdx.x == 0) static_cast<double *>(output.output)[blockIdx.x] = part;
    }
};
