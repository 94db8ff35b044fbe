// A table from names to slots. Tensors, optimizers, models, sessions and regions each have one.
//
// A pinned slot stays in the table, whether or not its name exists yet, so that creating, changing
// and deleting a name all meet at one lock. A slot's description changes only under both its write
// lock and the table's mutex, and can be read under either. The mutex is never held while waiting.
#pragma once

#include "daemon/system/clock.h"
#include "protocol/text.h"

#include <pthread.h>
#include <stdatomic.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

typedef enum { ACCESS_READ, ACCESS_WRITE } Access;

// Each ends a wait for a lock by failing.
typedef struct {
    Status (*before_waiting)(void *context);
    Status (*check)(void *context); // every few milliseconds
    void *context;
} Patience;

typedef struct Registry Registry;
typedef struct Tenant Tenant;
typedef struct Session Session;
typedef struct Slot Slot;

// The first member of what a registry holds. The rest starts as zeros.
struct Slot {
    UT_hash_handle hh;
    Registry *registry;
    const char *name;
    pthread_rwlock_t lock;
    atomic_uint waiting;         // for the lock
    atomic_uint overdue_writers; // patient ones that have had to try again
    size_t pins;                 // under the mutex
    _Atomic uint64_t deferred;   // see deferrals.h
    bool exists;
    atomic_bool is_in_doubt;  // it was written in place, and then the log failed
    Nanoseconds created;      // or restored
    _Atomic(Session *) owner; // see session.h
    Slot *previous_owned;
    Slot *next_owned;
};

typedef struct {
    Slot *const *items;
    size_t count;
} Slots;

struct Registry {
    pthread_mutex_t mutex;
    Tenant *tenant; // pays for the slots
    Slot *slots;
    size_t slot_size;
};

void registry_init(Registry *registry, Tenant *tenant, size_t slot_size);
// `empty` releases what an existing slot holds. It may be NULL.
void registry_destroy(Registry *registry, void (*empty)(Slot *slot));

void registry_lock(Registry *registry);
void registry_unlock(Registry *registry);

// With the mutex held. NULL unless it exists.
Slot *registry_find(const Registry *registry, const char *name);

// A new slot is charged whatever the limits, so that a full tenant still learns what is missing.
Status registry_pin(Registry *registry, const char *name, Slot **slot);
// For a request that may pin many: refuses a new slot if the tenant is full.
Status registry_pin_if_room(Registry *registry, const char *name, Slot **slot);
void slot_unpin(Slot *slot);
// With the mutex held.
void slot_unpin_locked(Slot *slot);

// Writers go first. A thread locks a slot once at most.
void slot_lock(Slot *slot, Access access);
// The same, but the wait may be given up.
Status slot_lock_patiently(Slot *slot, Access access, const Patience *patience);
// For writing, if that needs no wait.
bool slot_try_lock(Slot *slot);
void slot_unlock(Slot *slot);

// Fails if what it holds may not be on disk, and never will be.
Status slot_check_certain(const Slot *slot);

// For a thread that has unlocked it and will lock it again: lets those who wait go first.
void slot_yield(const Slot *slot);

// Pins and locks, and the reverse.
Status registry_open(Registry *registry, const char *name, Access access, Slot **slot);
void slot_close(Slot *slot);

// Runs under the mutex. It leaves a slot out by appending nothing.
typedef void SlotDescriber(Text *text, const Slot *slot);

typedef struct {
    Text *text;
    SlotDescriber *describe;
    const char *separator;
} Listing;

// Describes the existing slots whose names start with `prefix`, in order of name.
Status registry_list(Registry *registry, const char *prefix, const Listing *listing);
