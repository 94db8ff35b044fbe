#include "daemon/system/footprint.h"

#include "kernels/host_pool.h"
#include "protocol/util.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_ARENAS = 16, LARGEST_IN_ARENA = 2 << 20, CHECKS_PER_LIMIT = 32, LEAST_STEP = 2 << 20 };

// malloc_trim() leaves the free top of a thread's arena, so both their number and that are capped.
void footprint_configure_malloc(void) {
    // NOLINTBEGIN(concurrency-mt-unsafe): there are no threads yet
    mallopt(M_ARENA_MAX, MOST_ARENAS);
    mallopt(M_MMAP_THRESHOLD, LARGEST_IN_ARENA);
    mallopt(M_TRIM_THRESHOLD, LARGEST_IN_ARENA);
    // NOLINTEND(concurrency-mt-unsafe)
}

// Without files and shared memory. 0 if the kernel does not say.
static size_t resident_bytes(void) {
    char text[128] = {0};
    const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): /proc does not wait for a disk
    const ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    enum { TOTAL, RESIDENT, SHARED, FIELDS };
    size_t pages[FIELDS] = {0};
    char *at = text;
    for (size_t i = 0; size > 0 && i < FIELDS; i++) pages[i] = strtoull(at, &at, 10);
    return (pages[RESIDENT] - pages[SHARED]) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t step_for(size_t limit) {
    return max_size(limit / CHECKS_PER_LIMIT, LEAST_STEP);
}

void footprint_expect(Footprint *footprint, size_t limit, size_t bytes) {
    if (atomic_fetch_add(&footprint->unchecked_bytes, bytes) + bytes >= step_for(limit))
        footprint_check(footprint, limit, atomic_exchange(&footprint->unchecked_bytes, 0));
}

// What the last trim could not return, such as a driver's memory, is no reason for another.
void footprint_check(Footprint *footprint, size_t limit, size_t coming) {
    pthread_mutex_lock(&footprint->mutex);
    const size_t resident = resident_bytes();
    footprint->floor = min_size(footprint->floor, resident);
    if (resident + coming > max_size(limit, footprint->floor + 2 * step_for(limit))) {
        host_pool_trim();
        footprint->floor = resident_bytes();
    }
    pthread_mutex_unlock(&footprint->mutex);
}
