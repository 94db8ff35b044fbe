// Large blocks of host memory, kept for reuse by any thread, since faulting one in costs more than
// most work on it. malloc would keep each for the threads of its own arena, however many there are.
#pragma once

#include <stddef.h>

// Smaller blocks are left to malloc, and larger ones come fresh from the kernel.
enum { SMALLEST_POOLED = 64 << 10, LARGEST_POOLED = 32 << 20 };

// As malloc() and free(), with which they may be mixed.
void *host_pool_take(size_t bytes);
void host_pool_give(void *block);

// Returns all memory that is not in use, the pool's and malloc's, to the kernel.
void host_pool_trim(void);
