// Lays out blocks whose lives overlap in part, as offsets into one piece of memory.
#pragma once

#include "protocol/status.h"

#include <stddef.h>

typedef struct {
    size_t offset;
    size_t bytes;
} Hole;

// Zero is an empty one.
typedef struct {
    size_t top;  // where the last block ends
    size_t peak; // the most that it has been
    Hole *holes; // below the top, in order
    size_t hole_count;
    size_t hole_capacity;
} Heap;

// Returns the offset, which is aligned for any device. An empty block has a place of its own too.
size_t heap_take(Heap *heap, size_t bytes);
Status heap_give(Heap *heap, size_t offset, size_t bytes);
void heap_free(Heap *heap);
