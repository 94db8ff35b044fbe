// Stands between the daemon and what can fail under it, by the linker's --wrap.
#include "kernels/cpu/cpu.h"
#include "tests/faults/faults.h"
#include "tests/faults/trace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static Faults *faults;

static bool strikes(InjectedFault kind) {
    if (!faults || faults->countdown <= 0) return false;
    const bool is_full = kind == FAULT_DISK && faults->kind == FAULT_DISK_FULL;
    if (faults->kind != kind && !is_full) return false;
    if (faults->countdown-- != 1) return false;
    errno = kind == FAULT_DISK ? EIO : ENOMEM;
    if (is_full) errno = ENOSPC;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp,
// misc-use-internal-linkage, bugprone-macro-parentheses)
#define WRAP(kind, type, failure, name, parameters, arguments)                                     \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return strikes(kind) ? failure : __real_##name arguments;                                  \
    }

WRAP(FAULT_HOST_MEMORY, void *, NULL, malloc, (size_t size), (size))
WRAP(FAULT_HOST_MEMORY, void *, NULL, calloc, (size_t count, size_t size), (count, size))
WRAP(FAULT_HOST_MEMORY, void *, NULL, realloc, (void *old, size_t size), (old, size))
WRAP(FAULT_HOST_MEMORY, void *, NULL, reallocarray, (void *old, size_t count, size_t size),
     (old, count, size))
WRAP(FAULT_HOST_MEMORY, char *, NULL, strdup, (const char *text), (text))

static size_t bytes_in(int directory) {
    struct dirent **entries = NULL;
    size_t bytes = 0;
    for (int i = scandirat(directory, ".", &entries, NULL, NULL) - 1; i >= 0; free(entries[i--])) {
        struct stat file;
        if (fstatat(directory, entries[i]->d_name, &file, 0) == 0) bytes += (size_t)file.st_size;
    }
    free((void *)entries);
    return bytes;
}

int __real_fstatvfs(int directory, struct statvfs *system);
int __wrap_fstatvfs(int directory, struct statvfs *system) {
    const size_t size = faults ? faults->disk_bytes : 0;
    if (size == 0) return __real_fstatvfs(directory, system);
    const size_t used = bytes_in(directory);
    *system = (struct statvfs){
        .f_frsize = 1, .f_blocks = size, .f_bavail = used < size ? size - used : 0};
    return 0;
}

#define WRAP_FILE(type, name, parameters, arguments, is_traced, data, ...)                         \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        if (strikes(FAULT_DISK)) return -1;                                                        \
        trace_begin();                                                                             \
        const type result = __real_##name arguments;                                               \
        trace_end(result >= 0 && (is_traced), data, __VA_ARGS__);                                  \
        return result;                                                                             \
    }
#define NO_DATA ((Bytes){"", 0})

WRAP_FILE(ssize_t, pwrite, (int file, const void *bytes, size_t count, off_t offset),
          (file, bytes, count, offset), true, ((Bytes){bytes, (size_t)result}),
          "write %lu %ld %zd\n", trace_inode(file), offset, result)
WRAP_FILE(int, ftruncate, (int file, off_t size), (file, size), true, NO_DATA, "truncate %lu %ld\n",
          trace_inode(file), size)
WRAP_FILE(int, fsync, (int file), (file), true, NO_DATA, "sync %lu\n", trace_inode(file))
WRAP_FILE(int, fdatasync, (int file), (file), true, NO_DATA, "sync %lu\n", trace_inode(file))
WRAP_FILE(int, openat, (int at, const char *name, int flags, mode_t mode), (at, name, flags, mode),
          flags &O_CREAT, NO_DATA, "create %lu %s\n", trace_inode(result), name)
WRAP_FILE(int, renameat, (int at, const char *from, int to_at, const char *to),
          (at, from, to_at, to), true, NO_DATA, "rename %s %s\n", from, to)
WRAP_FILE(int, unlinkat, (int at, const char *name, int flags), (at, name, flags), true, NO_DATA,
          "remove %s\n", name)

static Backend real;
static atomic_bool is_lost;

static Status allocate(Backend *backend, size_t bytes, void **memory) {
    if (strikes(FAULT_DEVICE_MEMORY)) return fail(STATUS_OUT_OF_MEMORY, "the device has no room");
    return real.allocate(backend, bytes, memory);
}

static Status finish(Lane *lane) {
    TRY(real.finish(lane));
    if (strikes(FAULT_DEVICE_WORK)) is_lost = true;
    return is_lost ? fail(STATUS_DEVICE_FAILED, "the device is lost") : STATUS_OK;
}

static bool passes_checks(Lane *lane) {
    return faults && faults->overlaps && !cpu_has_fault(lane);
}

static bool has_failed(Backend *backend) {
    (void)backend;
    return is_lost;
}

Status __real_cpu_backend_open(const CpuOptions *options, Backend **backend);

Status __wrap_cpu_backend_open(const CpuOptions *options, Backend **backend) {
    TRY(__real_cpu_backend_open(options, backend));
    real = **backend;
    (*backend)->allocate = allocate;
    (*backend)->finish = finish;
    (*backend)->passes_checks = passes_checks;
    (*backend)->has_failed = has_failed;
    trace_open();
    const char *path = getenv(FAULTS_VARIABLE);
    if (!path) return STATUS_OK;
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    return faults == MAP_FAILED ? fail(STATUS_INTERNAL, FAULTS_VARIABLE " names no file")
                                : STATUS_OK;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, misc-use-internal-linkage,
// bugprone-macro-parentheses)
