// A named tensor. Unless a function says otherwise, its caller holds the tensor's lock.
#pragma once

#include "daemon/store/buffer.h"
#include "daemon/store/metadata.h"

typedef struct Optimizer Optimizer;

typedef struct {
    Buffer *buffer;
    Datatype datatype;
    Shape shape;
} Contents;

struct Resident {
    Slot slot;
    Contents contents; // the buffer needs the lock; the table's mutex is not enough
    uint64_t version;
    Metadata *metadata;   // of the file that it came from, if any; it outlasts writes
    Optimizer *optimizer; // the one that trains it, and its place there
    size_t position;
    atomic_size_t program_holds; // by stored programs; it rises under the lock
    bool exported; // its buffer never moves: readers copy from it, and commits into it

    Nanoseconds ttl; // 0: it stays
    _Atomic Nanoseconds last_used;
    Resident *prev;
    Resident *next;
};

typedef struct {
    char text[40];
} ETag;

Status resident_open(Tenant *tenant, const char *name, Access access, Resident **resident);
void resident_close(Resident *resident);
// Restarts the ttl.
void resident_touch(Resident *resident);

// These need the lock or the table's mutex.
Status resident_check_exists(const Resident *resident);
Status resident_check_removable(const Resident *resident);
Status resident_check_replaceable(const Resident *resident, Datatype datatype, const Shape *shape);

ETag resident_etag(const Resident *resident);
// A buffer with the present contents, which later writes leave alone.
Status resident_snapshot(const Resident *resident, Buffer **buffer);

// Precedes a write in place; see buffer_unshare(). resident_mark_written() follows it.
Status resident_unshare(Resident *resident);
void resident_mark_written(Resident *resident);

// A commit has two parts, so that several tensors can change in one moment. The first moves the
// data into an exported tensor. The second cannot fail, needs the table's mutex, and leaves the
// former contents in `contents`, for the caller to release. Contents without a buffer delete.
Status resident_prepare_commit(const Resident *resident, Contents *contents);
void resident_commit(Tenant *tenant, Resident *resident, Contents *contents);
// These need the table's mutex too.
void resident_set_ttl(Tenant *tenant, Resident *resident, Nanoseconds ttl);
void resident_set_metadata(Resident *resident, Metadata *metadata);

// Takes no locks from the caller.
void residents_expire(Tenant *tenant);
void resident_empty(Slot *slot);
