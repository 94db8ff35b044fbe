#include "daemon/graph/pool.h"

#include "protocol/util.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 8, FIRST_CHUNK_BYTES = 512, LARGEST_SPARE_BYTES = 256 << 10 };

struct PoolChunk {
    PoolChunk *next;
    size_t capacity;
    size_t used;
    char memory[];
};

void *pool_allocate(Pool *pool, size_t bytes) {
    bytes = round_up(bytes, ALIGNMENT);
    PoolChunk *chunk = pool->chunks;
    if (!chunk || bytes > chunk->capacity - chunk->used) {
        const size_t spare = min_size(pool->bytes + FIRST_CHUNK_BYTES, LARGEST_SPARE_BYTES);
        const size_t capacity = max_size(bytes, spare);
        chunk = malloc(sizeof *chunk + capacity);
        if (!chunk) return NULL;
        *chunk = (PoolChunk){pool->chunks, capacity};
        pool->chunks = chunk;
        pool->bytes += sizeof *chunk + capacity;
    }
    chunk->used += bytes;
    return chunk->memory + chunk->used - bytes;
}

void *pool_copy(Pool *pool, const void *from, size_t bytes) {
    void *copy = pool_allocate(pool, bytes);
    return copy && bytes > 0 ? memcpy(copy, from, bytes) : copy;
}

char *pool_copy_text(Pool *pool, const char *text, size_t length) {
    char *copy = pool_allocate(pool, length + 1);
    if (!copy) return NULL;
    copy[length] = '\0';
    return memcpy(copy, text, length);
}

Status pool_adopt(Pool *pool, const char **string) {
    if (!*string) return STATUS_OK;
    const char *copy = pool_copy_text(pool, *string, strlen(*string));
    if (!copy) return fail_out_of_host_memory();
    *string = copy;
    return STATUS_OK;
}

void pool_free(Pool *pool) {
    for (PoolChunk *chunk = pool->chunks, *next = NULL; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *pool = (Pool){0};
}
