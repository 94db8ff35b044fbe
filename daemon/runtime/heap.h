// Lays out blocks whose lives overlap in part, as offsets into one piece of memory. Taking and
// giving each cost a bounded time, however many blocks there are.
#pragma once

#include "protocol/status.h"

#include <stddef.h>
#include <stdint.h>

typedef struct Block Block;
typedef uint32_t BlockId; // 0: none

enum { SIZE_CLASSES = 64 };

// Zero is an empty one.
typedef struct {
    size_t top;  // where the last block ends
    size_t peak; // the most that it has been
    Block *blocks;
    size_t block_count;
    BlockId last;
    BlockId holes[SIZE_CLASSES]; // the free blocks, by the highest bit of their size
} Heap;

// A block is aligned for any device. An empty one has a place of its own too.
Status heap_take(Heap *heap, size_t bytes, BlockId *block);
size_t heap_offset(const Heap *heap, BlockId block);
void heap_give(Heap *heap, BlockId block);
void heap_free(Heap *heap);
