#include "daemon/store/buffer.h"

#include <stdlib.h>

#define READER_PATIENCE (30 * SECOND)

static Status allocate_memory(Buffer *buffer) {
    Device *device = buffer->tenant->device;
    Backend *backend = device->backend;
    void *memory = NULL;
    // Kernels take a tensor without an address for an absent one, so an empty one has a byte.
    TRY(buffer->handle
            ? backend->sharing->allocate_exported(backend, buffer->bytes, &memory, buffer->handle)
            : backend->allocate(backend, max_size(buffer->bytes, 1), &memory));
    buffer->data = memory;
    return STATUS_OK;
}

static void release_memory(const Buffer *buffer) {
    Device *device = buffer->tenant->device;
    Backend *backend = device->backend;
    (buffer->handle ? backend->sharing->release_exported : backend->release)(backend, buffer->data);
    tenant_refund(buffer->tenant, buffer->bytes);
    atomic_store_explicit(&device->pool_was_used, true, memory_order_relaxed);
}

static Status create(Tenant *tenant, size_t bytes, bool exportable, Buffer **created) {
    TRY(tenant_charge(tenant, bytes));
    Buffer *buffer = malloc(sizeof *buffer + (exportable ? sizeof(IpcHandle) : 0));
    if (buffer)
        *buffer = (Buffer){.references = 1,
                           .tenant = tenant,
                           .bytes = bytes,
                           .handle = exportable ? (IpcHandle *)(buffer + 1) : NULL};
    const Status status = buffer ? allocate_memory(buffer) : fail_out_of_host_memory();
    if (status != STATUS_OK) {
        free(buffer);
        tenant_refund(tenant, bytes);
        return status;
    }
    *created = buffer;
    return STATUS_OK;
}

Status buffer_create(Tenant *tenant, size_t bytes, Buffer **buffer) {
    return create(tenant, bytes, false, buffer);
}

static Status keep_if_filled(Status filled, Buffer *buffer, Buffer **kept) {
    if (filled == STATUS_OK)
        *kept = buffer;
    else
        buffer_release(buffer);
    return filled;
}

Status buffer_create_zeroed(Tenant *tenant, size_t bytes, Buffer **buffer) {
    Buffer *fresh = NULL;
    TRY(buffer_create(tenant, bytes, &fresh));
    return keep_if_filled(device_zero(tenant->device, fresh->data, bytes), fresh, buffer);
}

Status buffer_clone(const Buffer *original, Buffer **clone) {
    Tenant *tenant = original->tenant;
    Buffer *fresh = NULL;
    TRY(buffer_create(tenant, original->bytes, &fresh));
    return keep_if_filled(device_copy(tenant->device, fresh->data, original->data, fresh->bytes),
                          fresh, clone);
}

Status buffer_create_block(Tenant *tenant, size_t bytes, Buffer **block) {
    return create(tenant, round_up(max_size(bytes, 1), EXPORT_GRANULE), true, block);
}

Status buffer_create_part(Buffer *block, size_t offset, size_t bytes, Buffer **part) {
    *part = malloc(sizeof **part);
    if (!*part) return fail_out_of_host_memory();
    **part = (Buffer){.references = 1,
                      .tenant = block->tenant,
                      .data = block->data + offset,
                      .bytes = bytes,
                      .block = buffer_retain(block)};
    return STATUS_OK;
}

Buffer *buffer_retain(Buffer *buffer) {
    if (buffer) atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void buffer_release(Buffer *buffer) {
    while (buffer && atomic_fetch_sub(&buffer->references, 1) == 1) {
        Buffer *block = buffer->block;
        if (!block) release_memory(buffer);
        free(buffer);
        buffer = block;
    }
}

Status buffer_unshare(Buffer **buffer) {
    Buffer *shared = *buffer;
    if (atomic_load(&shared->references) == 1) return STATUS_OK;
    const Status status = buffer_clone(shared, buffer);
    if (status == STATUS_OUT_OF_MEMORY)
        return fail(STATUS_BUSY, "it is still being read, and there is no room to write to a copy");
    if (status == STATUS_OK) buffer_release(shared);
    return status;
}

bool buffer_await_readers(Status status, Nanoseconds *deadline) {
    if (status != STATUS_BUSY) return false;
    if (*deadline == 0) *deadline = clock_now() + READER_PATIENCE;
    clock_sleep(2 * MILLISECOND);
    return clock_now() < *deadline;
}
