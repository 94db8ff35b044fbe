#include "daemon/store/resident.h"

#include "daemon/store/journal.h"
#include "daemon/store/optimizer.h"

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
    if (resident->ttl == 0) return;
    resident->last_used = clock_now();
    // Otherwise a crash would bring back its former disuse, and it would expire early.
    Tenant *tenant = resident->slot.registry->tenant;
    Journal *journal = tenant->device->journal;
    if (journal && resident->logged_idle > 0 && atomic_exchange(&resident->logged_idle, 0) > 0)
        journal->note_idle(journal, &(Claims){tenant, &(Claim){resident}, 1});
}

Status resident_check_exists(const Resident *resident) {
    if (resident->slot.exists) return STATUS_OK;
    return fail(STATUS_NOT_FOUND, "there is no tensor \"%s\"", resident->slot.name);
}

static const char *user_of(const Resident *resident) {
    if (resident->optimizer) return "an optimizer";
    if (resident->program_holds > 0) return "a stored program";
    return resident->exported ? "an export" : NULL;
}

static const char *holder_of(const Resident *resident) {
    return resident->is_weight ? "its model" : user_of(resident);
}

Status resident_check_unheld(const Resident *resident) {
    if (!user_of(resident)) return STATUS_OK;
    if (resident->optimizer)
        return fail(STATUS_CONFLICT, "tensor \"%s\" is held by an optimizer; delete \"%s\" first",
                    resident->slot.name, resident->optimizer->slot.name);
    return fail(STATUS_CONFLICT, "tensor \"%s\" is held by %s", resident->slot.name,
                user_of(resident));
}

Status resident_check_removable(const Resident *resident) {
    TRY(resident_check_exists(resident));
    if (!holder_of(resident)) return STATUS_OK;
    return fail(STATUS_CONFLICT, "tensor \"%s\" is held by %s, so it cannot be deleted or moved",
                resident->slot.name, holder_of(resident));
}

Status resident_check_replaceable(const Resident *resident, Datatype datatype, const Shape *shape) {
    const Contents *contents = &resident->contents;
    if (!resident->slot.exists) return tenant_check_tensor_room(resident->slot.registry->tenant);
    if (!holder_of(resident)) return STATUS_OK;
    if (datatype == contents->datatype && shape_equal(shape, &contents->shape)) return STATUS_OK;
    return fail(STATUS_CONFLICT, "tensor \"%s\" is held by %s as %s %s, and cannot become %s %s",
                resident->slot.name, holder_of(resident), datatype_name(contents->datatype),
                shape_text(&contents->shape).text, datatype_name(datatype), shape_text(shape).text);
}

Version resident_version(const Resident *resident) {
    Tenant *tenant = resident->slot.registry->tenant;
    // Another process may have written to an exported tensor at any moment.
    return (Version){tenant->version_epoch,
                     resident->exported ? tenant_new_version(tenant) : resident->version};
}

Status resident_snapshot(const Resident *resident, Buffer **buffer) {
    TRY(slot_check_certain(&resident->slot));
    if (resident->exported) return buffer_clone(resident->contents.buffer, buffer);
    *buffer = buffer_retain(resident->contents.buffer);
    return STATUS_OK;
}

Nanoseconds resident_idle(const Resident *resident, Nanoseconds now) {
    const Nanoseconds idle = now - resident->last_used;
    return idle > 0 ? idle : 0;
}

bool resident_has_expired(const Resident *resident, Nanoseconds now) {
    return resident->slot.pins == 0 && !holder_of(resident) &&
           now - resident->last_used >= resident->ttl;
}

void resident_empty(Slot *slot) {
    buffer_release(((Resident *)slot)->contents.buffer);
    metadata_release(((Resident *)slot)->metadata);
}
