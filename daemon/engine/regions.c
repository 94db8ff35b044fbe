#include "daemon/engine/regions.h"

#include "protocol/base64.h"

Status regions_check_allowed(bool may_share) {
    if (may_share) return STATUS_OK;
    return fail(STATUS_FORBIDDEN, "shared memory needs --allow-shared-memory, a client on a Unix "
                                  "socket or on loopback, and under --tenants an \"shm_prefix\"");
}

Status regions_check_gpu(const Tenant *tenant) {
    if (tenant->device->backend->sharing) return STATUS_OK;
    return fail(STATUS_CONFLICT, "the daemon runs on the CPU, so it has no CUDA memory to share");
}

static Status read_count(const JsonDocument *document, const char *key, bool required,
                         size_t *count) {
    const json_t *node = json_member(document->root, key);
    if (!node) return required ? fail(STATUS_BAD_REQUEST, "\"%s\" is missing", key) : STATUS_OK;
    return status_about(json_document_scalar(document, node, DATATYPE_UINT64, count), "key", key);
}

static Status open_system(Tenant *tenant, const JsonDocument *document, size_t bytes,
                          Region **region) {
    static const char *const keys[] = {"key", "offset", "byte_size", "ttl", NULL};
    TRY(json_check_keys(document->root, "key", keys));
    const char *key = json_string_value(json_member(document->root, "key"));
    if (!key) return fail(STATUS_BAD_REQUEST, "\"key\" must name a shared memory object");
    size_t offset = 0;
    TRY(read_count(document, "offset", false, &offset));
    return region_open_system(tenant, key, offset, bytes, region);
}

static Status open_cuda(Tenant *tenant, const JsonDocument *document, size_t bytes,
                        Region **region) {
    static const char *const keys[] = {"raw_handle", "device_id", "byte_size", "ttl", NULL};
    TRY(regions_check_gpu(tenant));
    TRY(json_check_keys(document->root, "key", keys));
    const json_t *encoded = json_member(json_member(document->root, "raw_handle"), "b64");
    IpcHandle handle;
    if (!json_is_string(encoded) ||
        !base64_decode(json_string_value(encoded), &handle, sizeof handle))
        return fail(STATUS_BAD_REQUEST, "\"raw_handle\" must have a \"b64\" of %zu bytes in base64",
                    sizeof handle);
    const Backend *backend = tenant->device->backend;
    size_t device = (size_t)backend->device_id;
    TRY(read_count(document, "device_id", false, &device));
    if (device != (size_t)backend->device_id)
        return fail(STATUS_BAD_REQUEST, "\"device_id\" is %zu, and the daemon runs on %s", device,
                    backend->name);
    return region_open_cuda(tenant, &handle, bytes, region);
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

static Status fill_slot(Tenant *tenant, Slot *slot, RegionKind kind, const JsonDocument *document) {
    if (slot->exists)
        return fail(STATUS_CONFLICT, "shared memory region \"%s\" is already registered",
                    slot->name);
    size_t bytes = 0;
    TRY(read_count(document, "byte_size", true, &bytes));
    size_t ttl = 0;
    TRY(read_count(document, "ttl", false, &ttl));
    Region *region = NULL;
    const Status status =
        (kind == REGION_CUDA ? open_cuda : open_system)(tenant, document, bytes, &region);
    if (status == STATUS_OK) {
        region->ttl = (Nanoseconds)min_size(ttl, INT32_MAX) * SECOND;
        region->last_used = clock_now();
    }
    region_release(status == STATUS_OK ? replace(slot, region) : region);
    return status;
}

Status regions_register(Tenant *tenant, RegionKind kind, const char *name,
                        const JsonDocument *document) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->regions, name, ACCESS_WRITE, &slot));
    const Status status = fill_slot(tenant, slot, kind, document);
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

Status regions_unregister(Tenant *tenant, RegionKind kind, const char *name) {
    Slot *slot = NULL;
    if (name) {
        TRY(registry_pin(&tenant->regions, name, &slot));
        unregister_pinned(slot, kind);
        return STATUS_OK;
    }
    while ((slot = first_of_kind(&tenant->regions, kind))) unregister_pinned(slot, kind);
    return STATUS_OK;
}

static void describe(Text *text, const char *name, const Region *region) {
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, name);
    if (region->kind == REGION_SYSTEM) {
        text_append_string(text, ",\"key\":");
        text_append_quoted(text, region->key);
        text_printf(text, ",\"offset\":%zu", region->file_offset);
    } else {
        text_printf(text, ",\"device_id\":%d", region->tenant->device->backend->device_id);
    }
    text_printf(text, ",\"byte_size\":%zu}", region->bytes);
}

static void describe_system(Text *text, const Slot *slot) {
    if (holds_kind(slot, REGION_SYSTEM))
        describe(text, slot->name, ((const RegionSlot *)slot)->region);
}

static void describe_cuda(Text *text, const Slot *slot) {
    if (holds_kind(slot, REGION_CUDA))
        describe(text, slot->name, ((const RegionSlot *)slot)->region);
}

static Status fail_unknown_region(const char *name) {
    return fail(STATUS_NOT_FOUND, "there is no such shared memory region as \"%s\"", name);
}

Status regions_describe(Tenant *tenant, RegionKind kind, const char *name, Text *text) {
    if (!name)
        return registry_list(&tenant->regions, "",
                             kind == REGION_CUDA ? describe_cuda : describe_system, text);
    Region *region = NULL;
    TRY(regions_find(tenant, name, &region));
    const Status status = region->kind == kind ? STATUS_OK : fail_unknown_region(name);
    text_append_string(text, "[");
    describe(text, name, region);
    text_append_string(text, "]");
    region_release(region);
    return status;
}

Status regions_find(Tenant *tenant, const char *name, Region **region) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->regions, name, ACCESS_READ, &slot));
    *region = ((RegionSlot *)slot)->region;
    if (*region) atomic_fetch_add(&(*region)->references, 1);
    if (*region && (*region)->ttl > 0) (*region)->last_used = clock_now();
    slot_close(slot);
    return *region ? STATUS_OK : fail_unknown_region(name);
}
