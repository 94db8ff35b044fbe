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
    Contents contents; // under the table's mutex alone, the buffer is only an address
    uint64_t version;
    Metadata *metadata;   // of the file that it came from, if any; it outlasts writes
    Optimizer *optimizer; // the one that trains it, and its place there
    size_t position;
    atomic_size_t program_holds; // by stored programs; it rises under the lock
    bool is_weight;              // a model's working one, and its place there
    size_t weight_place;
    bool exported; // its buffer never moves: readers copy from it, and commits into it

    Nanoseconds ttl; // 0: it stays
    _Atomic Nanoseconds last_used;
    _Atomic Nanoseconds logged_idle; // how long it had been unused, as the disk has it
    Resident *prev;
    Resident *next;
};

// No other contents of any of the tenant's tensors have it, before or after a restart.
typedef struct {
    uint64_t epoch;
    uint64_t number;
} Version;

Status resident_open(Tenant *tenant, const char *name, Access access, Resident **resident);
void resident_close(Resident *resident);
// Restarts the ttl.
void resident_touch(Resident *resident);

// These need the lock or the table's mutex.
Status resident_check_exists(const Resident *resident);
Status resident_check_removable(const Resident *resident);
// Whether anything but its model holds it.
Status resident_check_unheld(const Resident *resident);
Status resident_check_replaceable(const Resident *resident, Datatype datatype, const Shape *shape);

Version resident_version(const Resident *resident);
// A buffer with the present contents, which later writes leave alone.
Status resident_snapshot(const Resident *resident, Buffer **buffer);

// How long it has been unused, if it has a ttl.
Nanoseconds resident_idle(const Resident *resident, Nanoseconds now);
// With the table's mutex: whether its ttl has passed, and nothing uses or holds it.
bool resident_has_expired(const Resident *resident, Nanoseconds now);

void resident_empty(Slot *slot);
