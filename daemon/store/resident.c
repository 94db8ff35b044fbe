#include "daemon/store/resident.h"

#include "daemon/store/changes.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

Status resident_open(Tenant *tenant, const char *name, Access access, Resident **resident) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->tensors, name, access, &slot));
    *resident = (Resident *)slot;
    return STATUS_OK;
}

void resident_close(Resident *resident) {
    resident_touch(resident);
    slot_close(&resident->slot);
}

void resident_touch(Resident *resident) {
    if (resident->ttl > 0) atomic_store(&resident->last_used, clock_now());
}

Status resident_check_exists(const Resident *resident) {
    if (resident->slot.exists) return STATUS_OK;
    return fail(STATUS_NOT_FOUND, "there is no tensor \"%s\"", resident->slot.name);
}

static const Tenant *tenant_of(const Resident *resident) {
    return (const Tenant *)((const char *)resident->slot.registry - offsetof(Tenant, tensors));
}

static const char *holder_of(const Resident *resident) {
    if (resident->optimizer) return "an optimizer";
    if (resident->program_holds > 0) return "a stored program";
    return resident->exported ? "an export" : NULL;
}

Status resident_check_removable(const Resident *resident) {
    TRY(resident_check_exists(resident));
    if (!holder_of(resident)) return STATUS_OK;
    return fail(STATUS_CONFLICT, "tensor \"%s\" is held by %s, so it cannot be deleted or moved",
                resident->slot.name, holder_of(resident));
}

Status resident_check_replaceable(const Resident *resident, Datatype datatype, const Shape *shape) {
    const Contents *contents = &resident->contents;
    if (!resident->slot.exists) return tenant_check_tensor_room(tenant_of(resident));
    if (!holder_of(resident)) return STATUS_OK;
    if (datatype == contents->datatype && shape_equal(shape, &contents->shape)) return STATUS_OK;
    return fail(STATUS_CONFLICT, "tensor \"%s\" is held by %s as %s %s, and cannot become %s %s",
                resident->slot.name, holder_of(resident), datatype_name(contents->datatype),
                shape_text(&contents->shape).text, datatype_name(datatype), shape_text(shape).text);
}

static uint64_t new_version(Tenant *tenant) {
    return atomic_fetch_add(&tenant->last_version, 1) + 1;
}

ETag resident_etag(const Resident *resident) {
    Tenant *tenant = resident->contents.buffer->tenant;
    // Another process may have written to an exported tensor at any moment.
    const uint64_t version = resident->exported ? new_version(tenant) : resident->version;
    ETag etag;
    snprintf(etag.text, sizeof etag.text, "\"%" PRIx64 "-%" PRIx64 "\"", tenant->etag_epoch,
             version);
    return etag;
}

Status resident_snapshot(const Resident *resident, Buffer **buffer) {
    if (resident->exported) return buffer_clone(resident->contents.buffer, buffer);
    *buffer = buffer_retain(resident->contents.buffer);
    return STATUS_OK;
}

Status resident_unshare(Resident *resident) {
    if (resident->exported) return STATUS_OK;
    return status_about(buffer_unshare(&resident->contents.buffer), "tensor", resident->slot.name);
}

void resident_mark_written(Resident *resident) {
    resident->version = new_version(resident->contents.buffer->tenant);
}

Status resident_prepare_commit(const Resident *resident, Contents *contents) {
    if (!resident->exported) return STATUS_OK;
    Buffer *fixed = resident->contents.buffer;
    TRY(device_copy(fixed->tenant->device, fixed->data, contents->buffer->data, fixed->bytes));
    buffer_release(contents->buffer);
    contents->buffer = buffer_retain(fixed);
    return STATUS_OK;
}

void resident_commit(Tenant *tenant, Resident *resident, Contents *contents) {
    const Contents former = resident->contents;
    resident->contents = *contents;
    *contents = former;
    resident->version = new_version(tenant);
    resident->slot.exists = resident->contents.buffer != NULL;
    tenant->tensor_count += (size_t)resident->slot.exists - (former.buffer != NULL);
    if (resident->slot.exists) return;
    resident_set_ttl(tenant, resident, 0);
    resident_set_metadata(resident, NULL);
}

void resident_set_metadata(Resident *resident, Metadata *metadata) {
    Metadata *former = resident->metadata;
    resident->metadata = metadata_retain(metadata);
    metadata_release(former);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
void resident_set_ttl(Tenant *tenant, Resident *resident, Nanoseconds ttl) {
    if (resident->ttl > 0) DL_DELETE(tenant->expiring, resident);
    resident->ttl = ttl;
    if (ttl > 0) DL_APPEND(tenant->expiring, resident);
}

// Those before `first` go to the end, so that the next batch does not walk past them again.
static void rotate_expiring(Tenant *tenant, Resident *first) {
    if (first == tenant->expiring) return;
    tenant->expiring->prev->next = tenant->expiring;
    first->prev->next = NULL;
    tenant->expiring = first;
}

// Nobody can hold the lock of a slot that is not pinned, so the mutex alone guards it.
static size_t remove_expired(Tenant *tenant, Contents *removed, size_t capacity) {
    const Nanoseconds now = clock_now();
    size_t count = 0;
    registry_lock(&tenant->tensors);
    Resident *each = tenant->expiring;
    for (Resident *next = NULL; each && count < capacity; each = next) {
        next = each->next;
        if (each->slot.pins > 0 || holder_of(each) || now - each->last_used < each->ttl) continue;
        each->slot.pins++;
        removed[count] = (Contents){0};
        resident_commit(tenant, each, &removed[count++]);
        slot_unpin_locked(&each->slot);
    }
    if (each) rotate_expiring(tenant, each);
    registry_unlock(&tenant->tensors);
    return count;
}

void residents_expire(Tenant *tenant) {
    registry_lock(&tenant->tensors);
    const bool has_any = tenant->expiring != NULL;
    registry_unlock(&tenant->tensors);
    if (!has_any) return;
    Contents removed[256];
    for (size_t count = COUNT_OF(removed); count == COUNT_OF(removed);) {
        if (change_begin() != STATUS_OK) return;
        count = remove_expired(tenant, removed, COUNT_OF(removed));
        change_end(count > 0 ? STATUS_OK : STATUS_NOT_FOUND);
        for (size_t i = 0; i < count; i++) buffer_release(removed[i].buffer);
    }
}

void resident_empty(Slot *slot) {
    buffer_release(((Resident *)slot)->contents.buffer);
    metadata_release(((Resident *)slot)->metadata);
}
