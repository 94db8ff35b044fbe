// Stands between the daemon and what can fail under it, by the linker's --wrap.
#include "kernels/backend.h"
#include "tests/faults/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

static Faults *faults;

static bool strikes(InjectedFault kind) {
    if (!faults || faults->kind != kind || faults->countdown <= 0) return false;
    if (faults->countdown-- != 1) return false;
    errno = kind == FAULT_DISK ? EIO : ENOMEM;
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
WRAP(FAULT_DISK, ssize_t, -1, pwrite, (int file, const void *bytes, size_t count, off_t offset),
     (file, bytes, count, offset))
WRAP(FAULT_DISK, int, -1, fsync, (int file), (file))
WRAP(FAULT_DISK, int, -1, fdatasync, (int file), (file))
WRAP(FAULT_DISK, int, -1, openat, (int at, const char *name, int flags, mode_t mode),
     (at, name, flags, mode))
WRAP(FAULT_DISK, int, -1, renameat, (int at, const char *from, int to_at, const char *to),
     (at, from, to_at, to))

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
    (*backend)->has_failed = has_failed;
    const char *path = getenv(FAULTS_VARIABLE);
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED,
                  path ? open(path, O_RDWR) : -1, 0);
    return faults == MAP_FAILED ? fail(STATUS_INTERNAL, FAULTS_VARIABLE " names no file")
                                : STATUS_OK;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, misc-use-internal-linkage,
// bugprone-macro-parentheses)
