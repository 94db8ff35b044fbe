// Memory that other processes reach. These calls are slow, and may wait for the whole device.
#pragma once

#include "protocol/status.h"

#include <stddef.h>

typedef struct Backend Backend;

// What another process opens device memory by: a cudaIpcMemHandle_t.
typedef struct {
    char bytes[64];
} IpcHandle;

typedef struct {
    // Makes mapped host memory copy at full speed. Its pages stay, whatever happens to their file.
    Status (*pin)(Backend *backend, void *memory, size_t bytes);
    void (*unpin)(Backend *backend, void *memory);

    // A zeroed block that holds nothing else, since a handle exposes all of it.
    Status (*allocate_exported)(Backend *backend, size_t bytes, void **memory, IpcHandle *handle);
    void (*release_exported)(Backend *backend, void *memory);

    // Another process's block, and its true size.
    Status (*import)(Backend *backend, const IpcHandle *handle, void **memory, size_t *bytes);
    void (*release_imported)(Backend *backend, void *memory);
} Sharing;

// An exported block takes a multiple of this.
enum { EXPORT_GRANULE = 2 << 20 };
