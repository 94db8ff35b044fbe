// Shared memory regions by name, as Triton has them. Both kinds share one set of names.
#pragma once

#include "daemon/store/region.h"
#include "protocol/json_document.h"

Status regions_check_allowed(bool may_share);

Status regions_register(Tenant *tenant, RegionKind kind, const char *name,
                        const JsonDocument *document);
// With no name, all of the kind. An unknown name is no error.
Status regions_unregister(Tenant *tenant, RegionKind kind, const char *name);
// Appends an array: of the one region, or with no name of all of the kind.
Status regions_describe(Tenant *tenant, RegionKind kind, const char *name, Text *text);

// Unregisters one whose ttl has passed, if there is any.
void regions_expire(Tenant *tenant);

// Takes a reference.
Status regions_find(Tenant *tenant, const char *name, Region **region);

// What an export or a CUDA region needs.
Status regions_check_gpu(const Tenant *tenant);
