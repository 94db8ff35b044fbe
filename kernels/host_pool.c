#include "kernels/host_pool.h"

#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
    DOUBLINGS = 9, // from the smallest to the largest
    CLASSES_PER_DOUBLING = 16,
    CLASSES = DOUBLINGS * CLASSES_PER_DOUBLING + 1,
    MOST_KEPT = 512 << 20,
};

// Reuse would hide from the sanitizer a use after the end.
#ifdef __SANITIZE_ADDRESS__
static const bool keeps_blocks = false;
#else
static const bool keeps_blocks = true;
#endif

typedef struct Spare {
    struct Spare *next;
} Spare;

typedef struct {
    Spare *lists[CLASSES];
    size_t bytes;
} Spares;

static pthread_mutex_t mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static Spares spares;

static size_t class_bytes(size_t index) {
    const size_t base = (size_t)SMALLEST_POOLED << (index / CLASSES_PER_DOUBLING);
    return base + base / CLASSES_PER_DOUBLING * (index % CLASSES_PER_DOUBLING);
}

// The last that is no larger.
static size_t class_within(size_t bytes) {
    const size_t doublings = (size_t)(63 - __builtin_clzll(bytes / SMALLEST_POOLED));
    const size_t base = (size_t)SMALLEST_POOLED << doublings;
    return doublings * CLASSES_PER_DOUBLING + (bytes - base) * CLASSES_PER_DOUBLING / base;
}

static void empty(void) {
    pthread_mutex_lock(&mutex);
    Spares taken = spares;
    spares = (Spares){0};
    pthread_mutex_unlock(&mutex);
    for (size_t i = 0; i < CLASSES; i++) {
        for (Spare *spare = taken.lists[i], *next = NULL; spare; spare = next) {
            next = spare->next;
            free(spare);
        }
    }
}

void *host_pool_take(size_t bytes) {
    if (!keeps_blocks || bytes <= SMALLEST_POOLED || bytes > LARGEST_POOLED) return malloc(bytes);
    const size_t index = class_within(bytes - 1) + 1;
    pthread_mutex_lock(&mutex);
    Spare *spare = spares.lists[index];
    if (spare) {
        spares.lists[index] = spare->next;
        spares.bytes -= class_bytes(index);
    }
    pthread_mutex_unlock(&mutex);
    return spare ? spare : malloc(class_bytes(index));
}

void host_pool_give(void *block) {
    const size_t bytes = malloc_usable_size(block);
    if (!keeps_blocks || bytes < class_bytes(1) || bytes >= class_bytes(CLASSES)) {
        free(block);
        return;
    }
    const size_t index = class_within(bytes);
    Spare *spare = block;
    pthread_mutex_lock(&mutex);
    spare->next = spares.lists[index];
    spares.lists[index] = spare;
    spares.bytes += class_bytes(index);
    const bool is_full = spares.bytes > MOST_KEPT;
    pthread_mutex_unlock(&mutex);
    // Starting again drops the sizes that are no longer asked for.
    if (is_full) empty();
}

void host_pool_trim(void) {
    empty();
    malloc_trim(0);
}
