#include "daemon/engine/tensors.h"

#include "daemon/store/changes.h"
#include "daemon/store/claims.h"
#include "protocol/tensor_json.h"

#include <string.h>

bool etag_is_listed(const ETag *etag, const char *list) {
    return strcmp(list, "*") == 0 || strstr(list, etag->text) != NULL;
}

// If-Match does not accept a tag that is marked as weak.
static bool etag_is_listed_strongly(const ETag *etag, const char *list) {
    for (const char *at = strstr(list, etag->text); at; at = strstr(at + 1, etag->text))
        if (at == list || at[-1] != '/') return true;
    return strcmp(list, "*") == 0;
}

static bool matches(const Resident *resident, bool (*is_listed)(const ETag *, const char *),
                    const char *list) {
    if (!resident->slot.exists) return false;
    const ETag etag = resident_etag(resident);
    return is_listed(&etag, list);
}

static Status check_condition(const Resident *resident, const Condition *condition) {
    const char *name = resident->slot.name;
    if (condition->if_match && !matches(resident, etag_is_listed_strongly, condition->if_match))
        return fail(STATUS_PRECONDITION_FAILED, "tensor \"%s\" %s, so If-Match fails", name,
                    resident->slot.exists ? "has changed" : "does not exist");
    if (condition->if_none_match && matches(resident, etag_is_listed, condition->if_none_match))
        return fail(STATUS_PRECONDITION_FAILED, "tensor \"%s\" exists, so If-None-Match fails",
                    name);
    return STATUS_OK;
}

static TensorState state_of(const Resident *resident) {
    const Contents *contents = &resident->contents;
    return (TensorState){{NULL, contents->datatype, contents->shape}, resident_etag(resident)};
}

static Status check_put(const Resident *resident, const Condition *condition,
                        const Contents *contents) {
    TRY(check_condition(resident, condition));
    return contents ? resident_check_replaceable(resident, contents->datatype, &contents->shape)
                    : STATUS_OK;
}

Status tensor_check_put(Tenant *tenant, const char *name, const Condition *condition,
                        const Contents *contents) {
    Resident *resident = NULL;
    TRY(resident_open(tenant, name, ACCESS_READ, &resident));
    const Status status = check_put(resident, condition, contents);
    resident_close(resident);
    return status;
}

static Status put(Tenant *tenant, const char *name, const Condition *condition, Contents *contents,
                  Nanoseconds ttl, TensorState *state) {
    Resident *resident = NULL;
    TRY(resident_open(tenant, name, ACCESS_WRITE, &resident));
    const bool is_new = !resident->slot.exists;
    Status status = check_put(resident, condition, contents);
    if (status == STATUS_OK)
        status = is_new ? tenant_reserve_tensors(tenant, 1)
                        : resident_prepare_commit(resident, contents);
    if (status == STATUS_OK) {
        registry_lock(&tenant->tensors);
        resident_commit(tenant, resident, contents);
        tenant_end_reservation(tenant, is_new);
        resident_set_ttl(tenant, resident, ttl);
        registry_unlock(&tenant->tensors);
        *state = state_of(resident);
    }
    resident_close(resident);
    return status;
}

Status tensor_put(Tenant *tenant, const char *name, const Condition *condition, Contents *contents,
                  Nanoseconds ttl, TensorState *state) {
    TRY(change_begin());
    return change_end(put(tenant, name, condition, contents, ttl, state));
}

static Status read_locked(const Resident *resident, const Condition *condition,
                          TensorState *state) {
    TRY(resident_check_exists(resident));
    TRY(check_condition(resident, condition));
    *state = state_of(resident);
    return resident_snapshot(resident, &state->contents.buffer);
}

Status tensor_read(Tenant *tenant, const char *name, const Condition *condition,
                   TensorState *state) {
    Resident *resident = NULL;
    TRY(resident_open(tenant, name, ACCESS_READ, &resident));
    const Status status = read_locked(resident, condition, state);
    resident_close(resident);
    return status;
}

static Status patch_locked(Resident *resident, const Condition *condition, const Patch *patch,
                           TensorState *state) {
    TRY(resident_check_exists(resident));
    TRY(check_condition(resident, condition));
    const size_t size = resident->contents.buffer->bytes;
    if (patch->offset > size || patch->bytes > size - patch->offset)
        return fail(STATUS_BAD_RANGE, "%zu bytes at offset %zu do not fit tensor \"%s\" of %zu",
                    patch->bytes, patch->offset, resident->slot.name, size);
    if (!patch->staged) return STATUS_OK;
    TRY(resident_unshare(resident));
    Buffer *buffer = resident->contents.buffer;
    TRY(device_copy(buffer->tenant->device, buffer->data + patch->offset, patch->staged->data,
                    patch->bytes));
    resident_mark_written(resident);
    *state = state_of(resident);
    return STATUS_OK;
}

static Status try_patch(Tenant *tenant, const char *name, const Condition *condition,
                        const Patch *patch, TensorState *state) {
    Resident *resident = NULL;
    TRY(resident_open(tenant, name, patch->staged ? ACCESS_WRITE : ACCESS_READ, &resident));
    const Status status = patch_locked(resident, condition, patch, state);
    resident_close(resident);
    return status;
}

Status tensor_patch(Tenant *tenant, const char *name, const Condition *condition,
                    const Patch *patch, TensorState *state) {
    if (!patch->staged) return try_patch(tenant, name, condition, patch, state);
    Nanoseconds deadline = 0;
    Status status = STATUS_OK;
    do {
        TRY(change_begin());
        status = change_end(try_patch(tenant, name, condition, patch, state));
    } while (buffer_await_readers(status, &deadline));
    return status;
}

// `moving` carries a reference of its own, and comes back with what the target held.
static Status move_contents(Tenant *tenant, Resident *from, Resident *to, Contents *moving) {
    if (to->slot.exists) TRY(resident_check_replaceable(to, moving->datatype, &moving->shape));
    TRY(resident_prepare_commit(to, moving));
    Contents removed = {0};
    registry_lock(&tenant->tensors);
    if (from->metadata) resident_set_metadata(to, from->metadata);
    if (from != to) resident_commit(tenant, from, &removed);
    resident_commit(tenant, to, moving);
    resident_set_ttl(tenant, to, 0);
    registry_unlock(&tenant->tensors);
    buffer_release(removed.buffer);
    return STATUS_OK;
}

static Status move_locked(Tenant *tenant, Resident *from, Resident *to, const Condition *condition,
                          TensorState *state) {
    TRY(resident_check_removable(from));
    TRY(check_condition(from, condition));
    Contents moving = from->contents;
    buffer_retain(moving.buffer);
    const Status status = move_contents(tenant, from, to, &moving);
    buffer_release(moving.buffer);
    if (status == STATUS_OK) *state = state_of(to);
    return status;
}

Status tensor_move(Tenant *tenant, const char *from, const char *to, const Condition *condition,
                   TensorState *state) {
    TRY(change_begin());
    Claims claims = {.tenant = tenant};
    Resident *source = NULL;
    Resident *target = NULL;
    Status status = claims_add(&claims, from, ACCESS_WRITE, &source);
    if (status == STATUS_OK) status = claims_add(&claims, to, ACCESS_WRITE, &target);
    if (status == STATUS_OK) {
        claims_lock(&claims);
        status = move_locked(tenant, source, target, condition, state);
        claims_unlock(&claims);
    }
    claims_free(&claims);
    return change_end(status);
}

static Status remove_tensor(Tenant *tenant, const char *name, const Condition *condition) {
    Resident *resident = NULL;
    Contents removed = {0};
    TRY(resident_open(tenant, name, ACCESS_WRITE, &resident));
    Status status = resident_check_removable(resident);
    if (status == STATUS_OK) status = check_condition(resident, condition);
    if (status == STATUS_OK) {
        registry_lock(&tenant->tensors);
        resident_commit(tenant, resident, &removed);
        registry_unlock(&tenant->tensors);
    }
    resident_close(resident);
    buffer_release(removed.buffer);
    return status;
}

Status tensor_delete(Tenant *tenant, const char *name, const Condition *condition) {
    TRY(change_begin());
    return change_end(remove_tensor(tenant, name, condition));
}

void tensor_describe(Text *text, const char *name, const Contents *contents) {
    text_append_string(text, "{");
    tensor_json_describe(text, name, contents->datatype, &contents->shape);
    text_printf(text, ",\"bytes\":%zu}", shape_bytes(&contents->shape, contents->datatype));
}

static void describe_slot(Text *text, const Slot *slot) {
    tensor_describe(text, slot->name, &((const Resident *)slot)->contents);
}

Status tensors_list(Tenant *tenant, const char *prefix, Text *text) {
    return registry_list(&tenant->tensors, prefix, describe_slot, text);
}
