#include "daemon/service/regions.h"

Status regions_check_gpu(const Tenant *tenant) {
    if (tenant->device->backend->sharing) return STATUS_OK;
    return fail(STATUS_CONFLICT, "the daemon runs on the CPU, so it has no CUDA memory to share");
}

// Returns the region that the slot held.
static Region *replace(Slot *slot, Region *region) {
    registry_lock(slot->registry);
    Region *former = ((RegionSlot *)slot)->region;
    ((RegionSlot *)slot)->region = region;
    slot->exists = region != NULL;
    registry_unlock(slot->registry);
    return former;
}

static Status fill_slot(Tenant *tenant, Slot *slot, const RegionSpec *spec) {
    if (slot->exists)
        return fail(STATUS_CONFLICT, "shared memory region \"%s\" is already registered",
                    slot->name);
    Region *region = NULL;
    const Status status =
        spec->kind == REGION_CUDA
            ? region_open_cuda(tenant, &spec->handle, spec->bytes, &region)
            : region_open_system(tenant, spec->key, spec->offset, spec->bytes, &region);
    if (status == STATUS_OK) {
        region->ttl = (Nanoseconds)min_size(spec->ttl_seconds, INT32_MAX) * SECOND;
        region->last_used = clock_now();
    }
    region_release(status == STATUS_OK ? replace(slot, region) : region);
    return status;
}

Status regions_register(const Context *context, const char *name, const RegionSpec *spec) {
    Slot *slot = NULL;
    if (spec->kind == REGION_CUDA) TRY(regions_check_gpu(context->tenant));
    TRY(registry_open(&context->tenant->regions, name, ACCESS_WRITE, &slot));
    const Status status = fill_slot(context->tenant, slot, spec);
    slot_close(slot);
    return status;
}

static bool holds_kind(const Slot *slot, RegionKind kind) {
    return slot->exists && ((const RegionSlot *)slot)->region->kind == kind;
}

// Pins it.
static Slot *first_of_kind(Registry *registry, RegionKind kind) {
    registry_lock(registry);
    Slot *slot = registry->slots;
    while (slot && !holds_kind(slot, kind)) slot = slot->hh.next;
    if (slot) slot->pins++;
    registry_unlock(registry);
    return slot;
}

static void unregister_pinned(Slot *slot, RegionKind kind) {
    slot_lock(slot, ACCESS_WRITE);
    Region *region = holds_kind(slot, kind) ? replace(slot, NULL) : NULL;
    slot_close(slot);
    region_release(region);
}

static bool has_expired(const Slot *slot) {
    const Region *region = slot->exists ? ((const RegionSlot *)slot)->region : NULL;
    return region && region->ttl > 0 && clock_now() - region->last_used > region->ttl;
}

void regions_expire(Tenant *tenant) {
    registry_lock(&tenant->regions);
    Slot *slot = tenant->regions.slots;
    while (slot && !has_expired(slot)) slot = slot->hh.next;
    const RegionKind kind = slot ? ((RegionSlot *)slot)->region->kind : REGION_SYSTEM;
    if (slot) slot->pins++;
    registry_unlock(&tenant->regions);
    if (slot) unregister_pinned(slot, kind);
}

Status regions_unregister(const Context *context, RegionKind kind, const char *name) {
    Tenant *tenant = context->tenant;
    Slot *slot = NULL;
    if (name) {
        TRY(registry_pin(&tenant->regions, name, &slot));
        unregister_pinned(slot, kind);
        return STATUS_OK;
    }
    while ((slot = first_of_kind(&tenant->regions, kind))) unregister_pinned(slot, kind);
    return STATUS_OK;
}
