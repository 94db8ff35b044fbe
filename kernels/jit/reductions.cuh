// A fusion's reductions. Each goes in an order that follows from the shapes alone.
//
// Up to a few thousand terms are added in the fusion's precision, and a mean's are scaled by a
// power of two so that they cannot overflow. Those parts are added in double.
#pragma once

#include "kernels/jit/tile.cuh"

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

// Every thread gets the result for its group of `width` neighbours, or for its warp if less.
template <typename Fold, typename Value>
INLINE Value across_warp(Value value, unsigned width) {
    if (width >= WARP) {
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2)
            value = Fold::join(value, __shfl_xor_sync(ALL_LANES, value, distance));
        return value;
    }
#pragma unroll 1
    for (int distance = 1; distance < width; distance *= 2)
        value = Fold::join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// `shared` has a value for each warp, and no thread still reads it.
template <typename Fold, typename Value>
INLINE Value across_team(Value value, unsigned team, Value *shared) {
    value = across_warp<Fold>(value, team);
    if (team <= WARP) return value;
    const unsigned warps = team / WARP;
    if (threadIdx.x % WARP == 0) shared[threadIdx.x / WARP] = value;
    __syncthreads();
    const Value *own = shared + (threadIdx.x / WARP & ~(warps - 1));
    value = Fold::join(own[0], own[1]);
#pragma unroll 1
    for (unsigned i = 2; i < warps; i += 2)
        value = Fold::join(value, Fold::join(own[i], own[i + 1]));
    return value;
}

// Two in turn, so that a warp that is a row ahead overwrites nothing.
using RowExchange = real[2][LARGEST_TEAM / WARP];

struct RowSum {
    const Word &word;
    real sum = 0;

    // Added in pairs, equal terms give an exact mean. A half type's have bits to spare.
    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        const real weight = BY_PRECISION(word.mean.weight, 1);
        Lanes terms;
        mask(tile, pack, values, 0, terms);
#ifdef IS_COARSE
        FOR_LANES(i) sum = fma(terms[i], weight, sum);
#else
#pragma unroll
        for (int i = 0; i < LANES / 2; i++)
            terms[i] = fma(terms[i], weight, terms[i + LANES / 2] * weight);
#pragma unroll
        for (int half = LANES / 4; half > 0; half /= 2)
#pragma unroll
            for (int i = 0; i < half; i++) terms[i] += terms[i + half];
        sum += terms[0];
#endif
    }

    INLINE real finish(const Tile &tile, RowExchange &exchange) const {
        return exact_quotient(across_team<Adding>(sum, tile.team, exchange[tile.parity]),
                              BY_PRECISION(word.mean.divisor, word.wide));
    }
};

// For a sum of rows that is an output: each warp leaves a part.
struct PieceSum {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / (WARP * MOST_PER_PIECE), 1);
    real sum = 0;

    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        Lanes terms;
        mask(tile, pack, values, 0, terms);
        FOR_LANES(i) sum = fma(terms[i], WEIGHT, sum);
    }

    // The row's place among all, once they are ordered by the sum that each goes to.
    static __device__ __noinline__ size_t line_of(size_t sums, size_t row, size_t rows) {
        return sums == rows ? row : row % sums * (rows / sums) + row / sums;
    }

    INLINE void leave(const Tile &tile, const Word &output, size_t line) const {
        const real part = across_warp<Adding>(sum, tile.team);
        const size_t piece =
            (line * tile.walk.pieces + tile.piece) * max(tile.team / WARP, 1U) + tile.member / WARP;
        if (tile.member % WARP == 0 && tile.has_row())
            static_cast<double *>(output.output)[piece] = static_cast<double>(part) / WEIGHT;
    }
};

template <int SIGN>
struct RowExtreme {
    real best = -SIGN * REAL(INFINITY);

    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        Lanes terms;
        mask(tile, pack, values, best, terms);
        FOR_LANES(i) best = Ranking<SIGN>::join(best, terms[i]);
    }

    INLINE real finish(const Tile &tile, RowExchange &exchange) const {
        return across_team<Ranking<SIGN>>(best, tile.team, exchange[tile.parity]);
    }
};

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

    INLINE void leave(const Word &output) const {
        __shared__ double shared[LARGEST_TEAM / WARP];
        __syncthreads();
        const double part = across_team<Adding>(sum, blockDim.x, shared);
        if (threadIdx.x == 0) static_cast<double *>(output.output)[blockIdx.x] = part / WEIGHT;
    }
};

// The sum over a block's teams, for those threads that are in the first.
__device__ __noinline__ double across_teams(real own, unsigned team) {
    __shared__ double shared[LARGEST_TEAM];
    auto sum = static_cast<double>(own);
    for (unsigned distance = team; distance < WARP; distance *= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, static_cast<int>(distance));
    if (team == blockDim.x) return sum;
    __syncthreads();
    shared[threadIdx.x] = sum;
    __syncthreads();
    const unsigned stride = max(team, WARP);
    for (unsigned other = threadIdx.x + stride; threadIdx.x < team && other < blockDim.x;
         other += stride)
        sum += shared[other];
    return sum;
}

// Each band of blocks leaves a part for each column.
struct ColumnSums {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / MOST_ROWS_PER_TEAM, 1);
    Lanes sums[PACKS] = {};

    INLINE void add(const Tile &, int pack, const Lanes &values) {
        FOR_LANES(i) sums[pack][i] = fma(values[i], WEIGHT, sums[pack][i]);
    }

    INLINE void leave(const Tile &tile, const Word &output) const {
        const size_t columns = tile.walk.columns;
        double *parts =
            static_cast<double *>(output.output) + blockIdx.x / tile.walk.pieces * columns;
        FOR_PACKS(k) {
            if (tile.column - tile.member * LANES + tile.offset(k) >= columns) break;
            FOR_LANES(i) {
                const double part = across_teams(sums[k][i], tile.team) / WEIGHT;
                const size_t column = tile.column + tile.offset(k) + i;
                if (tile.place == 0 && column < columns) parts[column] = part;
            }
        }
    }
};
