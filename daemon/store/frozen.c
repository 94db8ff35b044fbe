#include "daemon/store/frozen.h"

#include "daemon/store/prepared.h"

#include <stdlib.h>

// With room for a checkpoint's description of each, which cannot be refused.
enum { BYTES_PER_TENSOR = sizeof(Contents) + 768 };

Status frozen_create(Tenant *tenant, size_t capacity, FrozenTensors **frozen) {
    FrozenTensors *created = *frozen = malloc(sizeof *created + capacity * sizeof(Contents));
    if (!created) return fail_out_of_host_memory();
    *created =
        (FrozenTensors){1, tenant, .names = (const char **)calloc(capacity + 1, sizeof(char *))};
    if (!created->names) return fail_out_of_host_memory();
    const size_t bytes = sizeof *created + capacity * BYTES_PER_TENSOR;
    TRY(tenant_charge_host(tenant, bytes));
    created->charged = bytes;
    return STATUS_OK;
}

Status frozen_add(FrozenTensors *frozen, const char *name, const Contents *contents) {
    TRY(pool_adopt(&frozen->strings, &name));
    if (name) TRY(names_set(&frozen->places, name, frozen->count));
    frozen->names[frozen->count] = name;
    frozen->items[frozen->count++] = *contents;
    if (contents->buffer) buffer_freeze(buffer_retain(contents->buffer));
    return STATUS_OK;
}

Status frozen_add_resident(FrozenTensors *frozen, const char *name, const Resident *tensor) {
    Contents contents = tensor->contents;
    TRY(resident_check_exists(tensor));
    TRY(resident_snapshot(tensor, &contents.buffer));
    const Status status = frozen_add(frozen, name, &contents);
    buffer_release(contents.buffer);
    return status;
}

const Contents *frozen_find(const FrozenTensors *frozen, const char *name) {
    size_t place = 0;
    return names_get(&frozen->places, name, &place) ? &frozen->items[place] : NULL;
}

void frozen_visit(const FrozenTensors *frozen, ContentsVisitor *visit, void *context) {
    for (size_t i = 0; frozen && i < frozen->count; i++) visit(context, &frozen->items[i]);
}

FrozenTensors *frozen_retain(FrozenTensors *frozen) {
    if (frozen) frozen->references++;
    return frozen;
}

void frozen_release(FrozenTensors *frozen) {
    if (!frozen || --frozen->references > 0) return;
    for (size_t i = 0; i < frozen->count; i++) {
        if (frozen->items[i].buffer) buffer_thaw(frozen->items[i].buffer);
        buffer_release(frozen->items[i].buffer);
    }
    tenant_refund_host(frozen->tenant, frozen->charged);
    names_free(&frozen->places);
    pool_free(&frozen->strings);
    free((void *)frozen->names);
    free(frozen);
}
