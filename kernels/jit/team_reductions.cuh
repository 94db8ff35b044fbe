// Reductions of rows and of columns, where a team has one row at a time.
#pragma once

#include "kernels/jit/reductions.cuh"

// Two in turn, so that a warp that is a row ahead overwrites nothing.
using RowExchange = real[2][LARGEST_TEAM / WARP];

// All the reductions of a phase go across their warps, and then share one wait for the team.
template <typename Fold>
struct RowReduction {
    real value;

    INLINE void join_warp(const Tile &tile) {
        value = across_warp<Fold>(value, tile.team);
    }

    INLINE void offer(const Tile &tile, RowExchange &exchange) const {
        if (threadIdx.x % WARP == 0) exchange[tile.parity][threadIdx.x / WARP] = value;
    }

    INLINE void join_team(const Tile &tile, const RowExchange &exchange) {
        value = across_warps<Fold>(exchange[tile.parity], tile.team);
    }
};

// Unlike __syncthreads(), it leaves the block's other teams running. But a kernel that calls it
// takes all 16 barriers, and a multiprocessor has those for only four blocks.
INLINE void await_team(const Tile &tile) {
    asm volatile("bar.sync %0, %1;" ::"r"(tile.place + 1), "r"(tile.team) : "memory");
}

struct RowSum : RowReduction<Adding> {
    const Word &word;

    INLINE explicit RowSum(const Word &given) : RowReduction{0}, word(given) {}

    // Added in pairs, equal terms give an exact mean. A half type's have bits to spare.
    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        const real weight = BY_PRECISION(word.mean.weight, 1);
        Lanes terms;
        mask(tile, pack, values, 0, terms);
#ifdef IS_COARSE
        FOR_LANES(i) value = fma(terms[i], weight, value);
#else
#pragma unroll
        for (int i = 0; i < LANES / 2; i++)
            terms[i] = fma(terms[i], weight, terms[i + LANES / 2] * weight);
#pragma unroll
        for (int half = LANES / 4; half > 0; half /= 2)
#pragma unroll
            for (int i = 0; i < half; i++) terms[i] += terms[i + half];
        value += terms[0];
#endif
    }

    INLINE real finish(const Tile &) const {
        return mean_from(value, word);
    }
};

// For a sum of rows that is an output: each warp leaves a part.
struct PieceSum {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / (WARP * MOST_PER_PIECE), 1);
    real sum = 0;

    // A gradient has many of these. At a mask's branch, all their terms would be in registers.
    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        FOR_LANES(i)
            if (i < tile.lanes(pack)) sum = fma(values[i], WEIGHT, sum);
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
struct RowExtreme : RowReduction<Ranking<SIGN>> {
    using RowReduction<Ranking<SIGN>>::value;

    INLINE RowExtreme() : RowReduction<Ranking<SIGN>>{-SIGN * REAL(INFINITY)} {}

    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        Lanes terms;
        mask(tile, pack, values, value, terms);
        FOR_LANES(i) value = Ranking<SIGN>::join(value, terms[i]);
    }

    INLINE real finish(const Tile &) const {
        return value;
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

struct alignas(16) PackOfSums {
    Lanes lanes;
};

// Adds up the teams' packs, which lie side by side, and stores the first `count` of those sums.
__device__ __noinline__ void leave_columns(PackOfSums own, unsigned team, double factor, double *to,
                                           size_t count) {
    __shared__ PackOfSums shared[LARGEST_TEAM];
    __syncthreads();
    shared[threadIdx.x] = own;
    __syncthreads();
    const real *terms = shared->lanes;
    for (unsigned column = threadIdx.x; column < team * LANES && column < count;
         column += blockDim.x) {
        double sum = 0;
#pragma unroll 4
        for (unsigned i = column; i < blockDim.x * LANES; i += team * LANES)
            sum += static_cast<double>(terms[i]);
        to[column] = sum * factor;
    }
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
            const size_t first = tile.column - tile.member * LANES + tile.offset(k);
            if (first >= columns) break;
            // With a thread to a column, a short row's many teams would be added one by one.
            if (HAS_SHORT_ROWS) {
                FOR_LANES(i) {
                    const double part = across_teams(sums[k][i], tile.team) / WEIGHT;
                    const size_t column = tile.column + tile.offset(k) + i;
                    if (tile.place == 0 && column < columns) parts[column] = part;
                }
            } else {
                PackOfSums own;
                FOR_LANES(i) own.lanes[i] = sums[k][i];
                leave_columns(own, tile.team, 1 / WEIGHT, parts + first, columns - first);
            }
        }
    }
};
