// A thread's share of a fusion. The source that includes this first defines LANES, the elements of
// a pack; PACKS, those that a thread has of a tile; HOLDS_ROWS; HAS_SHORT_ROWS; JOINS_ROWS; and
// IS_FLAT, for a walk that has no rows of its own, and is cut into some.
#pragma once

#include "kernels/jit/arguments.h"
#include "kernels/jit/prelude.cuh"
#include "kernels/math/elementary.h"

#define INLINE __device__ __forceinline__
#define FOR_PACKS(k) _Pragma("unroll") for (int k = 0; k < PACKS; k++)
#define FOR_LANES(i) _Pragma("unroll") for (int i = 0; i < LANES; i++)

using Lanes = real[LANES];

INLINE real number(const Word &word) {
    return BY_PRECISION(word.single, word.wide);
}

// As in kernels/cuda/cuda.cuh.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (gridDim.x <= 256) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Tile {
    const Walk &walk;
    unsigned team; // its size
    unsigned member;
    unsigned place; // of the row, among the block's
    unsigned piece; // of the row
    size_t row;     // where they are joined, the one that the thread stands for
    size_t column;  // of the thread's first element, or its place among joined rows
    size_t first;   // that element's place in the walk
    int left;       // the elements from there to the end of the tile
    bool is_whole;  // each of the thread's packs is aligned and full, or is past the end
    int parity = 0; // which of two buffers in shared memory has its turn

    INLINE explicit Tile(const Walk &given) : walk(given) {
        constexpr bool IS_BLOCK = IS_FLAT || JOINS_ROWS;
        team = IS_BLOCK ? FLAT_TEAM : 1U << walk.team_bits;
        member = IS_BLOCK ? threadIdx.x : threadIdx.x & (team - 1);
        place = IS_FLAT ? 0 : JOINS_ROWS ? member : threadIdx.x >> walk.team_bits;
        const unsigned rows = IS_FLAT      ? 1
                              : JOINS_ROWS ? walk.tile_rows
                                           : blockDim.x >> walk.team_bits;
        row = size_t{blockIdx.x} * rows + place;
        piece = 0;
        if (is_cut()) {
            piece = static_cast<unsigned>(row % walk.pieces);
            row /= walk.pieces;
        }
        column = size_t{piece} * walk.tiles * width() + member * LANES;
        first = (JOINS_ROWS ? row - place : row) * columns() + column;
        measure();
    }

    INLINE bool is_cut() const {
        return !IS_FLAT && !HOLDS_ROWS && walk.pieces > 1;
    }

    INLINE unsigned width() const {
        return team * (PACKS * LANES);
    }

    INLINE size_t columns() const {
        return IS_FLAT ? width() : walk.columns;
    }

    INLINE void measure() {
        if (JOINS_ROWS) {
            const int room = static_cast<int>(walk.tile_rows * walk.columns - column);
            left = static_cast<int>(min(static_cast<long long>(walk.count - first), 0LL + room));
        } else if (HOLDS_ROWS) {
            left = has_row() ? static_cast<int>(walk.columns) - static_cast<int>(column) : 0;
        } else {
            const auto rest =
                static_cast<long long>(IS_FLAT ? walk.count - first : walk.columns - column);
            left = IS_FLAT || has_row() ? static_cast<int>(min(rest, 0LL + width())) : 0;
        }
        is_whole = walk.is_aligned && (!(IS_FLAT || JOINS_ROWS) || left % LANES == 0);
    }

    // The same for all threads that may wait for one another.
    INLINE bool goes_on() const {
        return is_cut() ? has_row() : row - place < walk.rows;
    }

    // To the next tile of the piece.
    INLINE void go_along() {
        column += width();
        first += width();
        measure();
    }

    INLINE void advance() {
        row += walk.step;
        first += walk.stride;
        if (!JOINS_ROWS) parity ^= 1;
        measure();
    }

    INLINE bool has_row() const {
        return row < walk.rows && (!JOINS_ROWS || place < walk.tile_rows);
    }

    // Whether this thread stands for its row.
    INLINE bool leads_row() const {
        return (JOINS_ROWS || member == 0) && has_row();
    }

    // From the thread's first element to a pack's.
    INLINE int offset(int pack) const {
        return pack * static_cast<int>(team) * LANES;
    }

    // The pack's elements that exist, or more than LANES.
    INLINE int lanes(int pack) const {
        return left - offset(pack);
    }

    INLINE bool has(int pack) const {
        return lanes(pack) > 0;
    }

    // Where the thread's first element lies in an input whose rows repeat.
    INLINE size_t repeating(const Word *input) const {
        return row % input[2].size * columns() + column;
    }

    // The same in one that has a value for each row, or for each run of rows.
    INLINE size_t own_row() const {
        return min(row, walk.rows - 1);
    }

    INLINE size_t shared_row(const Word *input) const {
        return own_row() / input[1].size % input[2].size;
    }
};
