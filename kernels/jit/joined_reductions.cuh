// Reductions of rows and of columns, where short rows are joined. Packs then take no notice of
// where a row ends, so every load is wide and no lane is idle. Terms go through shared memory to
// the thread that stands for their row, and that thread's values come back the same way.
#pragma once

#include "kernels/jit/reductions.cuh"

constexpr unsigned TILE_ROOM = FLAT_TEAM * PACKS * LANES;

struct alignas(16) Four {
    real items[4];
};

// Two in turn, so that one wait between writing and reading is enough.
INLINE real *next_exchange(Tile &tile) {
    __shared__ Four exchanges[2][TILE_ROOM / 4 + TILE_ROOM / 16];
    tile.parity ^= 1;
    return exchanges[tile.parity]->items;
}

// Of one of the thread's elements, in its tile.
INLINE unsigned place_of(const Tile &tile, int pack, int lane) {
    return static_cast<unsigned>(tile.column) + tile.offset(pack) + lane;
}

// The quotient is exact, since a tile has few elements and a row is short.
INLINE unsigned row_of(const Tile &tile, unsigned place) {
    return place * tile.walk.row_share >> ROW_SHARE_BITS;
}

// The block's values of each element, with a gap after each row.
INLINE const real *exchange_elements(Tile &tile, const Lanes (&values)[PACKS], unsigned gap) {
    real *exchange = next_exchange(tile);
    FOR_PACKS(k) {
#pragma unroll
        for (int i = 0; i < LANES; i += 4) {
            const unsigned place = place_of(tile, k, i);
            const real *four = values[k] + i;
            *reinterpret_cast<Four *>(exchange + place + gap * row_of(tile, place)) = {
                four[0], four[1], four[2], four[3]};
        }
    }
    __syncthreads();
    return exchange;
}

// Gives each element its row's value.
INLINE void spread(Tile &tile, real value, Lanes (&values)[PACKS]) {
    real *exchange = next_exchange(tile);
    exchange[tile.place] = value;
    __syncthreads();
    FOR_PACKS(k) FOR_LANES(i) values[k][i] = exchange[row_of(tile, place_of(tile, k, i))];
}

template <typename Fold>
struct RowTerms {
    Lanes terms[PACKS] = {};

    INLINE void add(const Tile &, int pack, const Lanes &values) {
        FOR_LANES(i) terms[pack][i] = values[i];
    }

    INLINE real fold(Tile &tile, real start, real weight) const {
        const auto columns = static_cast<unsigned>(tile.walk.columns);
        // Without it, such rows would all begin in the same few banks.
        const unsigned gap = columns % 16 == 0 ? 4 : 0;
        const real *row = exchange_elements(tile, terms, gap) + tile.place * (columns + gap);
        if (!tile.has_row()) return start;
        return columns % 4 == 0
                   ? fold_fours(reinterpret_cast<const Four *>(row), columns / 4, start, weight)
                   : fold_each(row, columns, start, weight);
    }

    static INLINE real fold_each(const real *row, unsigned count, real value, real weight) {
#pragma unroll 4
        for (unsigned i = 0; i < count; i++) value = Fold::join(value, row[i] * weight);
        return value;
    }

    // Added in pairs, and to two sums in turn, equal terms give an exact mean.
    static INLINE real fold_fours(const Four *row, unsigned count, real value, real weight) {
        real other = value;
#pragma unroll 1
        for (unsigned i = 0; i < count; i++) {
            const Four four = row[i];
            const real *x = four.items;
            const real next =
                Fold::join(other, Fold::join(Fold::join(x[0] * weight, x[1] * weight),
                                             Fold::join(x[2] * weight, x[3] * weight)));
            other = value;
            value = next;
        }
        return Fold::join(value, other);
    }
};

struct RowSum : RowTerms<Adding> {
    const Word &word;

    INLINE explicit RowSum(const Word &given) : word(given) {}

    INLINE real finish(Tile &tile) const {
        return mean_from(fold(tile, 0, BY_PRECISION(word.mean.weight, 1)), word);
    }
};

// For a sum of rows that is an output: each row leaves a part.
struct PieceSum : RowTerms<Adding> {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / WARP, 1);

    INLINE void leave(Tile &tile, const Word &output, size_t line) const {
        const auto part = static_cast<double>(fold(tile, 0, WEIGHT));
        if (tile.has_row()) static_cast<double *>(output.output)[line] = part / WEIGHT;
    }
};

template <int SIGN>
struct RowExtreme : RowTerms<Ranking<SIGN>> {
    INLINE real finish(Tile &tile) const {
        return this->fold(tile, -SIGN * REAL(INFINITY), 1);
    }
};

// The sum of a tile's column, for as many threads as there are columns.
__device__ __noinline__ double down_columns(const real *elements, unsigned rows, unsigned columns) {
    __shared__ double shared[FLAT_TEAM];
    const unsigned span = FLAT_TEAM / columns * columns;
    double sum = 0;
    for (unsigned i = threadIdx.x; i < rows * columns; i += span) sum += elements[i];
    shared[threadIdx.x] = sum;
    __syncthreads();
    for (unsigned i = threadIdx.x + columns; threadIdx.x < columns && i < span; i += columns)
        sum += shared[i];
    return sum;
}

// Each block leaves a part for each column.
INLINE void leave_columns(const Tile &tile, const Word &output, double part) {
    if (threadIdx.x < tile.walk.columns)
        static_cast<double *>(output.output)[blockIdx.x * tile.walk.columns + threadIdx.x] = part;
}

// A lane has the same column in every tile.
struct ColumnSums {
    static constexpr real WEIGHT = BY_PRECISION(1.0 / MOST_ROWS_PER_TEAM, 1);
    Lanes sums[PACKS] = {};

    INLINE void add(const Tile &tile, int pack, const Lanes &values) {
        Lanes terms;
        mask(tile, pack, values, 0, terms);
        FOR_LANES(i) sums[pack][i] = fma(terms[i], WEIGHT, sums[pack][i]);
    }

    INLINE void leave(Tile &tile, const Word &output) const {
        const auto columns = static_cast<unsigned>(tile.walk.columns);
        const double part =
            down_columns(exchange_elements(tile, sums, 0), tile.walk.tile_rows, columns);
        leave_columns(tile, output, part / WEIGHT);
    }
};

// The same where each row has one value for all its columns.
struct EqualColumnSums : Total {
    INLINE void leave(const Tile &tile, const Word &output) const {
        leave_columns(tile, output, of_block());
    }
};
