// Memory that a local client has registered: a POSIX shared memory object, or its own CUDA block.
//
// A region is counted, so it can be unregistered while in use. Its owner can truncate an object at
// any moment, so the host never touches a mapping: it reads and writes the file. Only a GPU's copy
// engine uses the mapping, through pages that are pinned and so cannot vanish.
#pragma once

#include "daemon/command/inference.h"
#include "daemon/store/buffer.h"
#include "daemon/store/context.h"
#include "daemon/store/transfer.h"

typedef enum { REGION_SYSTEM, REGION_CUDA } RegionKind;

typedef struct {
    atomic_size_t references;
    Tenant *tenant;
    RegionKind kind;
    size_t bytes;
    char *data; // on the device, or in the pinned mapping; NULL if there is no mapping

    Nanoseconds ttl; // 0: it stays
    _Atomic Nanoseconds last_used;

    char *key;
    int file;
    size_t file_offset;
    atomic_bool was_truncated; // the pinned pages may no longer be the file's
} Region;

typedef struct {
    Slot slot;
    Region *region;
} RegionSlot;

// Release the region whatever the result.
Status region_open_system(Tenant *tenant, const char *key, size_t offset, size_t bytes,
                          Region **region);
Status region_open_cuda(Tenant *tenant, const IpcHandle *handle, size_t bytes, Region **region);
Region *region_retain(Region *region);
// Takes NULL.
void region_release(Region *region);

Status regions_check_allowed(const Context *context);
// Both take a reference; release it whatever the result.
Status region_find(Tenant *tenant, const char *name, Region **region);
Status region_find_range(const Context *context, const SharedRange *range, Region **region);

#define fail_unknown_region(name)                                                                  \
    fail(STATUS_NOT_FOUND, "there is no such shared memory region as \"%s\"", name)

// Whether the range lies in the region, and the region still in its file.
Status region_check(Region *region, size_t offset, size_t bytes);

// These take a checked range. `on_device` says where the other side is.
Status region_read(const Region *region, size_t offset, void *to, size_t bytes, bool on_device);
Status region_write(const Region *region, size_t offset, const void *from, size_t bytes,
                    bool on_device);

void region_slot_empty(Slot *slot);
