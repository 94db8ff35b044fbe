// Shared memory regions by name, as Triton has them. Both kinds share one set of names. They do not
// outlast the process, so no transaction concerns them.
#pragma once

#include "daemon/store/region.h"

typedef struct {
    RegionKind kind;
    size_t bytes;
    size_t ttl_seconds; // 0: it stays
    const char *key;    // of a system region, and where it starts
    size_t offset;
    IpcHandle handle; // of a CUDA region
} RegionSpec;

Status regions_register(const Context *context, const char *name, const RegionSpec *spec);
// With no name, all of the kind. An unknown name is no error.
Status regions_unregister(const Context *context, RegionKind kind, const char *name);

// Unregisters one whose ttl has passed, if there is any.
void regions_expire(Tenant *tenant);

// What an export or a CUDA region needs.
Status regions_check_gpu(const Tenant *tenant);
