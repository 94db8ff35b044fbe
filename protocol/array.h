#pragma once

#include "protocol/util.h"

#include <stdbool.h>
#include <stdlib.h>

// Makes room for one more item in an array that grows only by this function. Returns the array,
// or NULL, which leaves it as it was.
static inline void *array_grow(void *items, size_t count, size_t item_size) {
    enum { FIRST_CAPACITY = 8 };
    const bool full = count == 0 || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    return full ? reallocarray(items, max_size(2 * count, FIRST_CAPACITY), item_size) : items;
}
