#include "kernels/nvidia_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

Status nvidia_library_open(const char *name, int major, void **library) {
    char path[64];
    snprintf(path, sizeof path, "/usr/local/cuda/lib64/lib%s.so.%d", name, major);
    const char *file = strrchr(path, '/') + 1;
    *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!*library) *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (*library) return STATUS_OK;
    return fail(STATUS_UNSUPPORTED,
                "%s cannot be loaded; install it from NVIDIA, or use the wheel's [cuda] extra or "
                "the full image",
                file);
}
