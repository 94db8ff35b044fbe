#include "daemon/store/buffer.h"

#include "daemon/store/loans.h"

#include <stdlib.h>

#define READER_PATIENCE (30 * SECOND)
#define LOAN ((size_t)1 << 62) // in `references`

// On the host: the buffer itself, its alignment, and its line in a checkpoint.
enum { BOOKKEEPING_BYTES = sizeof(Buffer) + 2 * (size_t)DEVICE_ALIGNMENT };

static _Thread_local bool met_loan; // at the thread's last copy

static Status allocate_memory(Buffer *buffer) {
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
    } while (loans_await(status, &wait));
    buffer->data = memory;
    return status;
}

static Status charge(Tenant *tenant, size_t bytes) {
    TRY(tenant_charge(tenant, bytes));
    const Status status = tenant_charge_host(tenant, BOOKKEEPING_BYTES);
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

static Status create(Tenant *tenant, size_t bytes, bool exportable, Buffer **created) {
    TRY(charge(tenant, bytes));
    Buffer *buffer = malloc(sizeof *buffer + (exportable ? sizeof(IpcHandle) : 0));
    if (buffer)
        *buffer = (Buffer){.references = 1,
                           .tenant = tenant,
                           .bytes = bytes,
                           .handle = exportable ? (IpcHandle *)(buffer + 1) : NULL};
    const Status status = buffer ? allocate_memory(buffer) : fail_out_of_host_memory();
    if (status != STATUS_OK) {
        free(buffer);
        refund(tenant, bytes);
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

static Status replace_with_copy(Buffer **buffer) {
    Buffer *shared = *buffer;
    const Status status = buffer_clone(shared, buffer);
    if (status == STATUS_OUT_OF_MEMORY)
        return fail(STATUS_BUSY, "it is still being read, and there is no room to write to a copy");
    if (status == STATUS_OK) buffer_release(shared);
    return status;
}

Status buffer_unshare(Buffer **buffer) {
    const size_t references = atomic_load(&(*buffer)->references);
    if (references == 1) {
        (*buffer)->saved = (Place){0};
        return STATUS_OK;
    }
    met_loan = references & LOAN;
    if (met_loan) loans_begin_copy();
    const Status status = replace_with_copy(buffer);
    if (met_loan) loans_end_copy();
    return status;
}

// A client may stall for ever, but a checkpoint ends.
bool buffer_await_readers(Status status, Nanoseconds *deadline) {
    if (status != STATUS_BUSY) return false;
    if (*deadline == 0 || met_loan) *deadline = clock_now() + READER_PATIENCE;
    met_loan = false;
    clock_sleep(2 * MILLISECOND);
    return clock_now() < *deadline;
}
