// Counts what tenants use of the device's memory and of the host's.
#include "daemon/store/tenant.h"

#include "daemon/store/loans.h"
#include "daemon/store/prepared.h"

typedef struct {
    size_t device;
    size_t host;
} Demand;

// One of the counts that a demand goes into.
typedef struct {
    atomic_size_t *used;
    size_t limit;
    size_t bytes;
    const char *setting;
    bool is_shared; // with other tenants, whose use is not this one's to know
    bool is_host;
} Budget;

static Demand device_demand(const Tenant *tenant, size_t bytes) {
    return (Demand){bytes, tenant->device->backend->is_host ? bytes : 0};
}

static bool take(const Budget *budget) {
    size_t used = atomic_load(budget->used);
    do {
        if (budget->bytes > budget->limit - min_size(used, budget->limit)) return false;
    } while (!atomic_compare_exchange_weak(budget->used, &used, used + budget->bytes));
    return true;
}

static Status explain(const Budget *full) {
    if (full->is_shared)
        return fail(STATUS_OUT_OF_MEMORY,
                    "there is no room for %zu more bytes: the tenants together have reached %s",
                    full->bytes, full->setting);
    return fail(STATUS_OUT_OF_MEMORY,
                "there is no room for %zu more bytes: %zu of %zu are in use (%s)", full->bytes,
                (size_t)*full->used, full->limit, full->setting);
}

// Whether it has freed anything. A tenant's own plans go first.
static bool evict_plan(Tenant *tenant, const Budget *full) {
    bool has_evicted = cache_evict_one(&tenant->cache);
    if (has_evicted || !full->is_shared) return has_evicted;
    Device *device = tenant->device;
    pthread_mutex_lock(&device->tenants_mutex);
    for (Tenant *other = device->tenants; other && !has_evicted; other = other->next_on_device)
        has_evicted = other->cache.bytes > 0 && cache_evict_one(&other->cache);
    pthread_mutex_unlock(&device->tenants_mutex);
    return has_evicted;
}

static bool evict_for(Tenant *tenant, const Budget *full) {
    if (full->bytes > full->limit) return false;
    if (full->is_host && evict_plan(tenant, full)) return true;
    return (!full->is_host || tenant->device->backend->is_host) && prepared_evict_one(tenant);
}

static bool take_or_evict(Tenant *tenant, const Budget *budget) {
    while (!take(budget))
        if (!evict_for(tenant, budget)) return false;
    return true;
}

// Takes all of the demand, or none.
static Status try_charge(Tenant *tenant, Demand demand) {
    Device *device = tenant->device;
    const size_t quota = tenant->memory_limit;
    const size_t host_quota = tenant->host_limit;
    const bool is_unlimited = device->is_restoring && device->may_restore_beyond_limit;
    const Budget budgets[] = {
        {&tenant->memory_used, device->is_restoring ? SIZE_MAX : quota, demand.device,
         quota == device->memory_limit ? "--memory-limit" : "this tenant's \"memory_limit\""},
        {&device->memory_used, is_unlimited ? SIZE_MAX : device->memory_limit, demand.device,
         "--memory-limit", true},
        {&tenant->host_used, device->is_restoring ? SIZE_MAX : host_quota, demand.host,
         host_quota == device->host_limit ? "--host-memory-limit"
                                          : "this tenant's \"host_memory_limit\"",
         false, true},
        {&device->host_used, device->is_restoring ? SIZE_MAX : device->host_limit, demand.host,
         "--host-memory-limit", true, true},
    };
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        if (budgets[i].bytes == 0 || take_or_evict(tenant, &budgets[i])) continue;
        for (size_t taken = 0; taken < i; taken++) *budgets[taken].used -= budgets[taken].bytes;
        return explain(&budgets[i]);
    }
    return STATUS_OK;
}

// Every refusal comes from here. Unless `may_wait`, the caller may hold a table's mutex.
static Status charge(Tenant *tenant, Demand demand, bool may_wait) {
    LoanWait wait = {0};
    Status status = try_charge(tenant, demand);
    while (may_wait && loans_await(status, &wait)) status = try_charge(tenant, demand);
    Device *device = tenant->device;
    if (status == STATUS_OK && demand.host > 0)
        footprint_expect(&device->footprint, device->host_limit, demand.host);
    return status;
}

static void add(Tenant *tenant, Demand demand) {
    if (demand.device > 0) {
        tenant->memory_used += demand.device;
        tenant->device->memory_used += demand.device;
    }
    if (demand.host > 0) {
        tenant->host_used += demand.host;
        tenant->device->host_used += demand.host;
    }
}

static void subtract(Tenant *tenant, Demand demand) {
    if (demand.device == 0 && demand.host == 0) return;
    add(tenant, (Demand){-demand.device, -demand.host});
    atomic_store_explicit(&tenant->device->pool_was_used, true, memory_order_relaxed);
}

Status tenant_charge(Tenant *tenant, size_t bytes) {
    return charge(tenant, device_demand(tenant, bytes), true);
}

Status tenant_charge_at_once(Tenant *tenant, size_t bytes) {
    return charge(tenant, device_demand(tenant, bytes), false);
}

void tenant_charge_anyway(Tenant *tenant, size_t bytes) {
    add(tenant, device_demand(tenant, bytes));
}

void tenant_refund(Tenant *tenant, size_t bytes) {
    subtract(tenant, device_demand(tenant, bytes));
}

Status tenant_charge_host(Tenant *tenant, size_t bytes) {
    return charge(tenant, (Demand){.host = bytes}, true);
}

Status tenant_charge_host_at_once(Tenant *tenant, size_t bytes) {
    return charge(tenant, (Demand){.host = bytes}, false);
}

void tenant_charge_host_anyway(Tenant *tenant, size_t bytes) {
    add(tenant, (Demand){.host = bytes});
}

void tenant_refund_host(Tenant *tenant, size_t bytes) {
    subtract(tenant, (Demand){.host = bytes});
}
