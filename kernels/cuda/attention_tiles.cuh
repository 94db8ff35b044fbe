// How attention's kernels for half types move tiles and multiply them on tensor cores, from sm_80
// on. A warp has 16 rows. Of each 16 columns of a product, a thread gets 2t, 2t + 1, 2t + 8 and
// 2t + 9 in two rows, where t is its place among four.
#pragma once

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/pack.cuh"

constexpr unsigned WARP_ROWS = 16;
constexpr unsigned PACK = 8; // halves

// A pack between the rows puts them in different banks.
template <unsigned WIDTH>
using Tile = uint16_t[TILE][WIDTH + PACK];

#if __CUDA_ARCH__ >= 800
DEVICE unsigned shared_address(const void *pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Begins to copy a pack. One that does not exist is zero, and is not read.
DEVICE void fetch_pack(uint16_t *to, const uint16_t *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
}

// Calls visit(row, column, whether the matrix has it) for each of the thread's packs of a tile.
template <unsigned WARPS, unsigned ROWS, unsigned WIDTH, typename Visit>
DEVICE void visit_packs(unsigned rows, size_t width, Visit visit) {
    constexpr unsigned PACKS = WIDTH / PACK;
    constexpr unsigned ROWS_AT_ONCE = WARPS * WARP / PACKS;
    const unsigned column = threadIdx.x % PACKS * PACK;
    if (column >= width) rows = 0;
#pragma unroll
    for (unsigned pass = 0; pass < ROWS / ROWS_AT_ONCE; pass++) {
        const unsigned row = threadIdx.x / PACKS % ROWS_AT_ONCE + pass * ROWS_AT_ONCE;
        visit(row, column, row < rows);
    }
}

// Four matrices of 8 by 8, each of whose rows a lane points to.
template <bool TRANSPOSES>
DEVICE void load_fragments(uint32_t (&to)[4], const uint16_t *row) {
    if constexpr (TRANSPOSES)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define MULTIPLY_ADD(type)                                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sums[0][at]), "+f"(sums[0][at + 1]), "+f"(sums[1][at]), "+f"(sums[1][at + 1])       \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * half]),            \
          "r"(right[2 * half + 1]))

// Adds a product of two matrices of 16 by 16 to the thread's four columns from `first` on.
template <Datatype TYPE, int COUNT>
DEVICE void multiply_add(float (&sums)[2][COUNT], int first, const uint32_t (&left)[4],
                         const uint32_t (&right)[4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int at = first + 2 * half;
        if constexpr (TYPE == DATATYPE_FP16)
            MULTIPLY_ADD("f16");
        else
            MULTIPLY_ADD("bf16");
    }
}

// The warp's rows, as the left factors of products.
template <int STEPS, unsigned PITCH>
DEVICE void load_rows(uint32_t (&to)[STEPS][4], const uint16_t (*rows)[PITCH]) {
    const unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int step = 0; step < STEPS; step++)
        load_fragments<false>(to[step], &rows[lane % 16][step * 16 + lane / 16 * 8]);
}

// Adds `left` times the transpose of the 16 rows' columns from 16 * step on.
template <Datatype TYPE, int COUNT, unsigned PITCH>
DEVICE void add_products(float (&sums)[2][COUNT], int first, const uint32_t (&left)[4],
                         const uint16_t (*rows)[PITCH], int step) {
    const unsigned lane = threadIdx.x % WARP;
    uint32_t right[4];
    load_fragments<false>(right, &rows[lane / 16 * 8 + lane % 8][step * 16 + lane / 8 % 2 * 8]);
    multiply_add<TYPE>(sums, first, left, right);
}

// Adds the 16 rows, each times its weight. The thread has four weights for each of its two sums.
template <Datatype TYPE, int COUNT, unsigned PITCH>
DEVICE void add_weighted(float (&sums)[2][COUNT], const float *upper, const float *lower,
                         const uint16_t (*rows)[PITCH]) {
    const unsigned lane = threadIdx.x % WARP;
    const Pack<TYPE> left = Pack<TYPE>::of(
        {upper[0], upper[1], lower[0], lower[1], upper[2], upper[3], lower[2], lower[3]});
#pragma unroll
    for (int step = 0; step < COUNT / 4; step++) {
        uint32_t right[4];
        load_fragments<true>(right, &rows[lane % 16][step * 16 + lane / 16 * 8]);
        multiply_add<TYPE>(sums, 4 * step, left.words, right);
    }
}

// Some rows of one of a stack's matrices, from `first` on.
struct Rows {
    const Stack &stack;
    StackIndex index;
    unsigned first;
    size_t count; // in the matrix
    size_t width;
};

// Through the warp's own rows of a tile, so that whole packs are stored.
template <Datatype TYPE, int COUNT, unsigned PITCH>
DEVICE void store_rows(const Rows &to, const float (&sums)[2][COUNT], uint16_t (*rows)[PITCH]) {
    const unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (unsigned row = 0; row < 2; row++) {
#pragma unroll
        for (unsigned at = 0; at < COUNT; at += PACK) {
            const float *own = &sums[row][at];
            const Pack<TYPE> pack =
                Pack<TYPE>::of({own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]});
#pragma unroll
            for (unsigned i = 0; i < 4; i++)
                *reinterpret_cast<uint32_t *>(
                    &rows[lane / 4 + 8 * row][4 * at + 8 * i + lane % 4 * 2]) = pack.words[i];
        }
    }
    __syncwarp();
    constexpr unsigned PACKS = 4 * COUNT / PACK;
    auto *data = static_cast<uint16_t *>(to.stack.data);
    const unsigned column = lane % PACKS * PACK;
#pragma unroll
    for (unsigned pass = 0; pass < WARP_ROWS * PACKS / WARP; pass++) {
        const unsigned row = lane / PACKS + pass * (WARP / PACKS);
        if (to.first + row < to.count && column < to.width)
            *reinterpret_cast<uint4 *>(data + stack_row(&to.stack, to.index, to.first + row) +
                                       column) =
                *reinterpret_cast<const uint4 *>(&rows[row][column]);
    }
}

// A byte for each of 16 keys, of which `count` exist. The others are hidden.
DEVICE uint4 load_visible(const uint8_t *flags, int count) {
    return count >= 16 && is_pack_aligned(flags) ? __ldg(reinterpret_cast<const uint4 *>(flags))
                                                 : load_elements<uint8_t>(flags, 0, count, 0);
}
#endif
