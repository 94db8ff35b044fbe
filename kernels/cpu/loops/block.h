// Blocks: runs of `real` that fit the first-level cache. Data of another type, or that does not
// fill its last vector, passes through one; the rest is used where it lies.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vectors.h"

enum { BLOCK = 512 };

typedef struct {
    _Alignas(64) real values[BLOCK];
} Block;

#define block_read PASS_NAME(block_read)
#define block_write PASS_NAME(block_write)
#define block_sum PASS_NAME(block_sum)

// Convert `count` elements of a float type, starting at element `first`.
void block_read(real *to, const void *data, Datatype datatype, size_t first, size_t count);
void block_write(const real *from, void *data, Datatype datatype, size_t first, size_t count);

double block_sum(const real *values, size_t count);

static inline size_t whole_vectors(size_t count) {
    return round_up(count, VECTOR);
}

// Fills the last vector with a copy of the last element, which is as harmless as any.
static inline void block_pad(Block *block, size_t count) {
    for (size_t i = count; i < whole_vectors(count); i++) block->values[i] = block->values[i - 1];
}

static inline bool usable_in_place(Datatype datatype, size_t count) {
    return datatype == REAL_DATATYPE && count % VECTOR == 0;
}

// Where a loop should write those elements. Follow it with block_commit().
static inline real *block_target(Block *block, void *data, Datatype datatype, size_t first,
                                 size_t count) {
    return usable_in_place(datatype, count) ? (real *)data + first : block->values;
}

// The elements as whole vectors of `real`. They may be written, and committed, if `data` may.
static inline real *block_view(Block *block, const void *data, Datatype datatype, size_t first,
                               size_t count) {
    if (usable_in_place(datatype, count)) return (real *)data + first;
    block_read(block->values, data, datatype, first, count);
    block_pad(block, count);
    return block->values;
}

static inline void block_commit(const Block *block, void *data, Datatype datatype, size_t first,
                                size_t count) {
    if (!usable_in_place(datatype, count)) block_write(block->values, data, datatype, first, count);
}
