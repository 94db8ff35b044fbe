// Keeps the process's resident memory near its host limit. Charges bound what is in use; this
// bounds what has been freed and is still held, for reuse, by malloc and the host pool.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

// Zero but for the mutex is a new one.
typedef struct {
    pthread_mutex_t mutex;
    atomic_size_t unchecked_bytes;
    size_t floor; // the least that has been resident since the last trim
} Footprint;

// For the whole process, before any thread starts.
void footprint_configure_malloc(void);

// That many more bytes are about to be used.
void footprint_expect(Footprint *footprint, size_t limit, size_t bytes);
// Trims if the process is over the limit, or would be with `coming` more bytes.
void footprint_check(Footprint *footprint, size_t limit, size_t coming);
