// A tenant owns names and memory: every lookup and every allocation takes one.
#pragma once

#include "daemon/runtime/compile_budget.h"
#include "daemon/runtime/plan_cache.h"
#include "daemon/store/device.h"
#include "daemon/store/gate.h"
#include "daemon/store/receipts.h"
#include "daemon/store/registry.h"
#include "daemon/store/statistics.h"

typedef struct Resident Resident;

// How much more host memory than device memory a limit on the latter allows by default. It is
// room for names, idempotency keys and requests when the tensors have taken all that they may.
enum { HOST_HEADROOM = 32 << 20 };

// What each part of a request may hold uncharged. So a full tenant can still ask to free memory,
// and a small request touches no shared count.
enum { HOST_ALLOWANCE = 64 << 10 };

enum { MAX_MODELS = 4096 };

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
    atomic_size_t tensor_places; // those, and the ones that transactions are about to add
    Resident *expiring;          // those with a ttl; under the tensors' mutex
    uint64_t version_epoch;      // random, so that no version is reused after a restart
    _Atomic uint64_t last_version;

    Registry optimizers;
    pthread_cond_t optimizer_changed; // with the optimizers' mutex, as is the next
    bool is_closing;
    _Atomic uint64_t steps_applied;

    Registry models;            // stored programs, and those loaded from ONNX files
    uint64_t model_changes;     // under their mutex
    bool has_unexamined_models; // from a checkpoint, until the start has looked at them
    atomic_size_t model_count;
    atomic_size_t model_places;

    Registry sessions;
    Queue queue;

    Registry regions;
    atomic_size_t region_count;

    Receipts receipts;
    Gate gate;
    _Atomic uint64_t last_commit; // the number of one of its latest transactions
    Deferrals deferrals;
    _Atomic(struct Shelf *) shelf;    // its part of the state directory, once it has one
    ModelStatistics *statistics;      // of each built-in model; the tenant's owner provides them
    ModelStatistics steps_statistics; // of the programs that come with their calls
    Cache cache;
    PlanCounts plans;
    CompileBudget compiling;
    pthread_mutex_t preparing;      // is held while prepared tensors are computed
    pthread_mutex_t prepared_mutex; // for their lists
    struct Prepared *prepared;      // oldest first
    atomic_size_t prepared_bytes;
    Tenant *previous_on_device;
    Tenant *next_on_device;
};

void tenant_init(Tenant *tenant, const char *name, Device *device);
// 0 is the default for each.
void tenant_set_limits(Tenant *tenant, size_t memory, size_t host_memory);
// Ends every wait for an optimizer, now and from now on.
void tenant_release_waiters(Tenant *tenant);
void tenant_destroy(Tenant *tenant);

// Fails unless it has room for another tensor now. Only a reservation keeps that room.
Status tenant_check_tensor_room(const Tenant *tenant);
// Each takes that many more places, or none.
Status tenant_reserve_tensors(Tenant *tenant, size_t count);
Status tenant_reserve_models(Tenant *tenant, size_t count);

static inline uint64_t tenant_new_version(Tenant *tenant) {
    return atomic_fetch_add(&tenant->last_version, 1) + 1;
}

// Device memory. A charge comes before the allocation, and may wait for a checkpoint (loans.h).
Status tenant_charge(Tenant *tenant, size_t bytes);
Status tenant_charge_at_once(Tenant *tenant, size_t bytes);
void tenant_charge_anyway(Tenant *tenant, size_t bytes);
void tenant_refund(Tenant *tenant, size_t bytes);

// The same for host memory. Cached plans are evicted before a charge is refused.
Status tenant_charge_host(Tenant *tenant, size_t bytes);
// Never waits, so a table's mutex may be held.
Status tenant_charge_host_at_once(Tenant *tenant, size_t bytes);
// For what is bounded in some other way, and must work for a tenant that is full.
void tenant_charge_host_anyway(Tenant *tenant, size_t bytes);
void tenant_refund_host(Tenant *tenant, size_t bytes);
