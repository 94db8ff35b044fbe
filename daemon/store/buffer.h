// Counted device memory, charged to a tenant. Whoever takes a reference can read it with no lock,
// since it is written in place only while it has a single one.
#pragma once

#include "daemon/store/tenant.h"

typedef struct Buffer Buffer;
typedef struct PreparedLink PreparedLink;

// Where bytes lie in the state directory.
typedef struct {
    uint64_t file; // 0: nowhere
    uint64_t key;  // a hash of their name there
    uint64_t checksum;
} Place;

struct Buffer {
    atomic_size_t references;
    Tenant *tenant;
    char *data;
    size_t bytes;
    Buffer *block;     // the exportable block that this is a part of, if any
    IpcHandle *handle; // set if this is such a block
    Place saved;       // where a checkpoint put these very bytes
    // See prepared.h.
    atomic_size_t freezes;
    PreparedLink *prepared;
};

// The memory holds what its last owner left.
Status buffer_create(Tenant *tenant, size_t bytes, Buffer **buffer);
Status buffer_create_zeroed(Tenant *tenant, size_t bytes, Buffer **buffer);
Status buffer_clone(const Buffer *original, Buffer **clone);
// It does not wait for a checkpoint to give memory back.
Status buffer_clone_at_once(const Buffer *original, Buffer **clone);

// A zeroed block that other processes can open, and a part of one.
Status buffer_create_block(Tenant *tenant, size_t bytes, Buffer **block);
Status buffer_create_part(Buffer *block, size_t offset, size_t bytes, Buffer **part);

// Both take NULL. No work on a buffer may be queued when its last reference goes.
Buffer *buffer_retain(Buffer *buffer);
void buffer_release(Buffer *buffer);

// A checkpoint's reference; see loans.h.
void buffer_lend(Buffer *buffer);
void buffer_return(Buffer *buffer);

bool buffer_is_shared(const Buffer *buffer);
bool buffer_is_lent(const Buffer *buffer);
