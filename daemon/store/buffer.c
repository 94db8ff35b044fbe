#include "daemon/store/buffer.h"

#include "daemon/store/loans.h"

#include <stdlib.h>

#define LOAN ((size_t)1 << 62) // in `references`

// On the host: the buffer itself, its alignment, and its line in a checkpoint.
enum { BOOKKEEPING_BYTES = sizeof(Buffer) + 2 * (size_t)DEVICE_ALIGNMENT };

typedef enum { ORDINARY, EXPORTABLE, AT_ONCE } Manner;

static Status allocate_memory(Buffer *buffer, bool may_wait) {
    Device *device = buffer->tenant->device;
    Backend *backend = device->backend;
    void *memory = NULL;
    // Kernels take a tensor without an address for an absent one, so an empty one has a byte.
    const size_t bytes = max_size(buffer->bytes, 1);
    LoanWait wait = {0};
    Status status = STATUS_OK;
    do {
        status = buffer->handle
                     ? backend->sharing->allocate_exported(backend, bytes, &memory, buffer->handle)
                     : backend->allocate(backend, bytes, &memory);
    } while (may_wait && loans_await(status, &wait));
    buffer->data = memory;
    return status;
}

static Status charge(Tenant *tenant, size_t bytes, bool may_wait) {
    TRY((may_wait ? tenant_charge : tenant_charge_at_once)(tenant, bytes));
    const Status status =
        (may_wait ? tenant_charge_host : tenant_charge_host_at_once)(tenant, BOOKKEEPING_BYTES);
    if (status != STATUS_OK) tenant_refund(tenant, bytes);
    return status;
}

static void refund(Tenant *tenant, size_t bytes) {
    tenant_refund_host(tenant, BOOKKEEPING_BYTES);
    tenant_refund(tenant, bytes);
}

static void release_memory(const Buffer *buffer) {
    Backend *backend = buffer->tenant->device->backend;
    (buffer->handle ? backend->sharing->release_exported : backend->release)(backend, buffer->data);
    refund(buffer->tenant, buffer->bytes);
}

static Status create(Tenant *tenant, size_t bytes, Manner manner, Buffer **created) {
    const bool exportable = manner == EXPORTABLE;
    TRY(charge(tenant, bytes, manner != AT_ONCE));
    Buffer *buffer = malloc(sizeof *buffer + (exportable ? sizeof(IpcHandle) : 0));
    if (buffer)
        *buffer = (Buffer){.references = 1,
                           .tenant = tenant,
                           .bytes = bytes,
                           .handle = exportable ? (IpcHandle *)(buffer + 1) : NULL};
    const Status status =
        buffer ? allocate_memory(buffer, manner != AT_ONCE) : fail_out_of_host_memory();
    if (status != STATUS_OK) {
        free(buffer);
        refund(tenant, bytes);
        return status;
    }
    *created = buffer;
    return STATUS_OK;
}

Status buffer_create(Tenant *tenant, size_t bytes, Buffer **buffer) {
    return create(tenant, bytes, ORDINARY, buffer);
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

static Status clone_in(Manner manner, const Buffer *original, Buffer **clone) {
    Tenant *tenant = original->tenant;
    Buffer *fresh = NULL;
    TRY(create(tenant, original->bytes, manner, &fresh));
    return keep_if_filled(device_copy(tenant->device, fresh->data, original->data, fresh->bytes),
                          fresh, clone);
}

Status buffer_clone(const Buffer *original, Buffer **clone) {
    return clone_in(ORDINARY, original, clone);
}

Status buffer_clone_at_once(const Buffer *original, Buffer **clone) {
    return clone_in(AT_ONCE, original, clone);
}

Status buffer_create_block(Tenant *tenant, size_t bytes, Buffer **block) {
    return create(tenant, round_up(max_size(bytes, 1), EXPORT_GRANULE), EXPORTABLE, block);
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

// Returns the block that it was a part of.
static Buffer *destroy(Buffer *buffer) {
    Buffer *block = buffer->block;
    if (!block) release_memory(buffer);
    free(buffer);
    return block;
}

void buffer_release(Buffer *buffer) {
    while (buffer) {
        const size_t left = atomic_fetch_sub(&buffer->references, 1) - 1;
        if (left == LOAN) loans_note_stranded();
        buffer = left == 0 ? destroy(buffer) : NULL;
    }
}

void buffer_lend(Buffer *buffer) {
    atomic_fetch_add(&buffer->references, LOAN);
}

void buffer_return(Buffer *buffer) {
    if (atomic_fetch_sub(&buffer->references, LOAN) != LOAN) return;
    buffer_release(destroy(buffer));
    loans_note_freed();
}

bool buffer_is_shared(const Buffer *buffer) {
    return atomic_load(&buffer->references) != 1;
}

bool buffer_is_lent(const Buffer *buffer) {
    return atomic_load(&buffer->references) & LOAN;
}
