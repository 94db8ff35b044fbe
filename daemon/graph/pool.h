// Many small allocations that never move, and are freed together.
#pragma once

#include "protocol/status.h"

#include <stddef.h>

typedef struct PoolChunk PoolChunk;

// Zero is an empty one.
typedef struct {
    PoolChunk *chunks;
    size_t bytes; // that it has taken from the host
} Pool;

// Each returns NULL if the host is out of memory.
void *pool_allocate(Pool *pool, size_t bytes);
void *pool_copy(Pool *pool, const void *from, size_t bytes);
// It adds the NUL.
char *pool_copy_text(Pool *pool, const char *text, size_t length);

// Points `*string`, unless it is NULL, to a copy in the pool.
Status pool_adopt(Pool *pool, const char **string);

void pool_free(Pool *pool);
