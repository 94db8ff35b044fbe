// A tenant owns names and memory: every lookup and every allocation takes one.
//
// Locks are taken in this order: an optimizer, tensors (through Claims), a compute lane.
#pragma once

#include "daemon/store/device.h"
#include "daemon/store/receipts.h"
#include "daemon/store/registry.h"

typedef struct Resident Resident;

// How much more host memory than device memory a limit on the latter allows by default. It is
// room for names, idempotency keys and requests when the tensors have taken all that they may.
enum { HOST_HEADROOM = 32 << 20 };

struct Tenant {
    const char *name;
    Device *device;
    atomic_size_t memory_limit;
    atomic_size_t memory_used;
    atomic_size_t host_limit;
    atomic_size_t host_used; // includes `memory_used` where the device is the host
    atomic_bool has_overdrawn_reply;

    Registry tensors;
    atomic_size_t tensor_count;
    size_t reserved_tensors; // under the tensors' mutex
    Resident *expiring;      // those with a ttl; under the tensors' mutex
    uint64_t etag_epoch;     // random, so that no ETag is reused after a restart
    _Atomic uint64_t last_version;

    Registry optimizers;
    pthread_cond_t optimizer_changed; // with the optimizers' mutex, as is the next
    bool is_closing;
    _Atomic uint64_t steps_applied;

    Registry programs; // its mutex alone guards them
    atomic_size_t program_count;

    Registry regions;
    atomic_size_t region_count;

    Receipts receipts;
};

void tenant_init(Tenant *tenant, const char *name, Device *device);
// 0 is the default for each.
void tenant_set_limits(Tenant *tenant, size_t memory, size_t host_memory);
// Ends every wait for an optimizer, now and from now on.
void tenant_release_waiters(Tenant *tenant);
void tenant_destroy(Tenant *tenant);

// Fails unless it has room for another tensor now. Only a reservation keeps that room.
Status tenant_check_tensor_room(const Tenant *tenant);
// A request reserves all its new names before it changes anything.
Status tenant_reserve_tensors(Tenant *tenant, size_t count);
// With the tensors' mutex held, as it was for the commit if there was one.
void tenant_end_reservation(Tenant *tenant, size_t count);

// Device memory. A charge comes before the allocation, and may wait for a checkpoint (loans.h).
Status tenant_charge(Tenant *tenant, size_t bytes);
void tenant_charge_anyway(Tenant *tenant, size_t bytes);
void tenant_refund(Tenant *tenant, size_t bytes);

// The same for host memory.
Status tenant_charge_host(Tenant *tenant, size_t bytes);
// Never waits, so a table's mutex may be held.
Status tenant_charge_host_at_once(Tenant *tenant, size_t bytes);
// For what is bounded in some other way, and must work for a tenant that is full.
void tenant_charge_host_anyway(Tenant *tenant, size_t bytes);
void tenant_refund_host(Tenant *tenant, size_t bytes);
