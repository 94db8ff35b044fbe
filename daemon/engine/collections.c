#include "daemon/engine/collections.h"

#include "daemon/engine/tensors.h"
#include "daemon/store/changes.h"
#include "daemon/store/claims.h"
#include "protocol/array.h"
#include "protocol/name.h"

#include <stdio.h>

Status collection_add(Collection *collection, Buffer *buffer) {
    Buffer **buffers =
        (Buffer **)array_grow((void *)collection->buffers, collection->count, sizeof *buffers);
    if (!buffers) {
        buffer_release(buffer);
        return fail_out_of_host_memory();
    }
    collection->buffers = buffers;
    buffers[collection->count++] = buffer;
    return STATUS_OK;
}

void collection_free(Collection *collection) {
    for (size_t i = 0; i < collection->count; i++) buffer_release(collection->buffers[i]);
    free((void *)collection->buffers);
    text_free(&collection->head);
}

// Wide types come first, so that every tensor is aligned in the file.
static int compare_for_file(const void *left, const void *right) {
    const Resident *a = ((const Claim *)left)->resident;
    const Resident *b = ((const Claim *)right)->resident;
    const int wider =
        (int)datatype_size(b->contents.datatype) - (int)datatype_size(a->contents.datatype);
    return wider != 0 ? wider : strcmp(a->slot.name, b->slot.name);
}

static Status begin_file(const Claims *claims, Text *head, SafetensorsWriter *writer) {
    const Metadata **sources = (const Metadata **)calloc(claims->count + 1, sizeof *sources);
    if (!sources) return fail_out_of_host_memory();
    size_t count = 0;
    for (size_t i = 0; i < claims->count; i++)
        if (claims->items[i].resident->metadata)
            sources[count++] = claims->items[i].resident->metadata;
    const char **merged = NULL;
    const Status status = count > 0 ? metadata_merge(sources, count, &merged) : STATUS_OK;
    *writer = safetensors_begin(head, merged);
    free((void *)merged);
    free((void *)sources);
    return status;
}

static Status collect_locked(Claims *claims, Collection *collection) {
    if (claims->count > 1)
        qsort(claims->items, claims->count, sizeof *claims->items, compare_for_file);
    SafetensorsWriter writer;
    TRY(begin_file(claims, &collection->head, &writer));
    for (size_t i = 0; i < claims->count; i++) {
        const Resident *tensor = claims->items[i].resident;
        Buffer *buffer = NULL;
        if (!tensor->slot.exists) continue;
        if (strcmp(tensor->slot.name, SAFETENSORS_METADATA) == 0)
            return fail(STATUS_BAD_NAME,
                        "safetensors cannot hold a tensor named " SAFETENSORS_METADATA);
        TRY(resident_snapshot(tensor, &buffer));
        TRY(collection_add(collection, buffer));
        safetensors_add(&writer, tensor->slot.name, tensor->contents.datatype,
                        &tensor->contents.shape);
    }
    return safetensors_end(&writer);
}

Status tensors_collect(Tenant *tenant, const char *prefix, Collection *collection) {
    Claims claims = {.tenant = tenant};
    Status status = claims_add_prefixed(&claims, prefix);
    if (status == STATUS_OK) {
        claims_lock(&claims);
        status = collect_locked(&claims, collection);
        claims_unlock(&claims);
    }
    claims_free(&claims);
    return status;
}

typedef struct {
    Claims claims;
    SafetensorsIntake *intake;
    Resident **targets;
    Text *reply;
    Metadata *metadata;
} Import;

static Status commit_all(const Import *import) {
    Tenant *tenant = import->claims.tenant;
    Contents *contents = import->intake->contents;
    const size_t count = import->intake->header.count;
    size_t new_names = 0;
    text_append_string(import->reply, "[");
    for (size_t i = 0; i < count; i++) {
        TRY(resident_check_replaceable(import->targets[i], contents[i].datatype,
                                       &contents[i].shape));
        new_names += !import->targets[i]->slot.exists;
        if (i > 0) text_append_string(import->reply, ",");
        tensor_describe(import->reply, import->targets[i]->slot.name, &contents[i]);
    }
    text_append_string(import->reply, "]");
    TRY(text_status(import->reply));
    TRY(tenant_reserve_tensors(tenant, new_names));
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++)
        status = resident_prepare_commit(import->targets[i], &contents[i]);
    registry_lock(&tenant->tensors);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        resident_commit(tenant, import->targets[i], &contents[i]);
        resident_set_ttl(tenant, import->targets[i], 0);
        resident_set_metadata(import->targets[i], import->metadata);
    }
    tenant_end_reservation(tenant, new_names);
    registry_unlock(&tenant->tensors);
    return status;
}

static Status import_all(Import *import, const char *prefix) {
    const SafetensorsHeader *header = &import->intake->header;
    if (!import->targets) return fail_out_of_host_memory();
    json_t *metadata = json_member(header->document.root, SAFETENSORS_METADATA);
    if (metadata)
        TRY(status_about(metadata_create(import->claims.tenant, metadata, &import->metadata), "key",
                         SAFETENSORS_METADATA));
    for (size_t i = 0; i < header->count; i++) {
        char name[MAX_NAME_BYTES + 2]; // one that is too long stays so
        snprintf(name, sizeof name, "%s%s", prefix, header->entries[i].name);
        TRY(status_about(claims_add(&import->claims, name, ACCESS_WRITE, &import->targets[i]),
                         "tensor", name));
    }
    TRY(change_begin());
    claims_lock(&import->claims);
    const Status status = commit_all(import);
    claims_unlock(&import->claims);
    return change_end(status);
}

Status tensors_put_all(Tenant *tenant, const char *prefix, SafetensorsIntake *intake, Text *reply) {
    Import import = {{tenant},
                     intake,
                     (Resident **)calloc(intake->header.count + 1, sizeof *import.targets),
                     reply};
    const Status status = import_all(&import, prefix);
    claims_free(&import.claims);
    metadata_release(import.metadata);
    free((void *)import.targets);
    return status;
}
