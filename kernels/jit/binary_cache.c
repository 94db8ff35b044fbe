#include "kernels/jit/binary_cache.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_BINARY = 16 << 20 };

typedef struct {
    char text[PATH_MAX];
} Path;

static Path path_of(const char *folder, XXH128_hash_t key) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%016" PRIx64 "%016" PRIx64 ".cubin", folder,
             key.high64, key.low64);
    return path;
}

static uint64_t checksum(XXH128_hash_t key, const char *binary, size_t size) {
    return XXH3_64bits_withSeed(binary, size, key.low64);
}

static bool read_whole(int file, XXH128_hash_t key, Text *binary) {
    uint64_t stored = 0;
    struct stat facts;
    if (fstat(file, &facts) != 0 || facts.st_uid != geteuid() ||
        facts.st_size <= (off_t)sizeof stored || facts.st_size > LARGEST_BINARY)
        return false;
    const size_t size = (size_t)facts.st_size - sizeof stored;
    char *room = text_reserve(binary, (size_t)facts.st_size);
    if (!room || read(file, room, (size_t)facts.st_size) != facts.st_size) return false;
    memcpy(&stored, room + size, sizeof stored);
    if (stored != checksum(key, room, size)) return false;
    text_commit(binary, size);
    futimens(file, NULL);
    return true;
}

bool binary_cache_read(const char *folder, XXH128_hash_t key, Text *binary) {
    const int file = open(path_of(folder, key).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    const bool is_whole = read_whole(file, key, binary);
    close(file);
    return is_whole;
}

static struct timespec time_of(const void *path) {
    struct stat facts = {0};
    stat(*(const char *const *)path, &facts);
    return facts.st_mtim;
}

static int compare_times(const void *a, const void *b) {
    const struct timespec first = time_of(a);
    const struct timespec second = time_of(b);
    if (first.tv_sec != second.tv_sec) return first.tv_sec < second.tv_sec ? -1 : 1;
    return (first.tv_nsec > second.tv_nsec) - (first.tv_nsec < second.tv_nsec);
}

// A quarter goes at once, so that this is seldom needed. Unfinished files count too.
static void make_room(const char *folder) {
    Path pattern;
    snprintf(pattern.text, sizeof pattern.text, "%s/*.cubin*", folder);
    glob_t found = {0};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is safe without GLOB_TILDE
    if (glob(pattern.text, GLOB_NOSORT, NULL, &found) == 0 &&
        found.gl_pathc >= MAX_CACHED_BINARIES) {
        qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_times);
        for (size_t i = 0; i < found.gl_pathc - MAX_CACHED_BINARIES * 3 / 4; i++)
            unlink(found.gl_pathv[i]);
    }
    globfree(&found);
}

void binary_cache_write(const char *folder, XXH128_hash_t key, const Text *binary) {
    const Path path = path_of(folder, key);
    Path other = path;
    mkdir(dirname(dirname(other.text)), 0700); // NOLINT(concurrency-mt-unsafe): glibc's is safe
    mkdir(folder, 0700);
    make_room(folder);
    if (snprintf(other.text, sizeof other.text, "%s.XXXXXX", path.text) >= PATH_MAX) return;
    const int file = mkostemp(other.text, O_CLOEXEC);
    if (file < 0) return;
    const uint64_t sum = checksum(key, binary->data, binary->size);
    const bool is_written = write(file, binary->data, binary->size) == (ssize_t)binary->size &&
                            write(file, &sum, sizeof sum) == sizeof sum;
    if (close(file) != 0 || !is_written || rename(other.text, path.text) != 0) unlink(other.text);
}
