#pragma once

#include "protocol/status.h"
#include "protocol/util.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// The room that an array of so many items has, if only these functions have made it.
static inline size_t array_capacity(size_t count) {
    enum { FIRST_CAPACITY = 8 };
    return count <= FIRST_CAPACITY ? FIRST_CAPACITY : (size_t)2 << (63 - __builtin_clzl(count - 1));
}

// Makes room for one more item. Returns the array, or NULL, which leaves it as it was.
static inline void *array_grow(void *items, size_t count, size_t item_size) {
    const bool full = !items || count == array_capacity(count);
    return full ? reallocarray(items, array_capacity(count + 1), item_size) : items;
}

// NULL if the host is out of memory.
static inline void *array_copy(const void *items, size_t count, size_t item_size) {
    void *copy = reallocarray(NULL, array_capacity(count), item_size);
    return copy && count > 0 ? memcpy(copy, items, count * item_size) : copy;
}

#define ARRAY_APPEND(items, count, item)                                                           \
    __extension__({                                                                                \
        __typeof__(items) grown =                                                                  \
            (__typeof__(items))array_grow((void *)(items), count, sizeof *(items));                \
        if (grown) ((items) = grown)[(count)++] = (item);                                          \
        grown ? STATUS_OK : fail_out_of_host_memory();                                             \
    })
