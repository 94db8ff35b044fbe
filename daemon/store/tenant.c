#include "daemon/store/tenant.h"

#include "daemon/store/loans.h"
#include "daemon/store/optimizer.h"
#include "daemon/store/region.h"
#include "daemon/store/stored_program.h"

#include <sys/random.h>

void tenant_init(Tenant *tenant, const char *name, Device *device) {
    *tenant = (Tenant){.name = name,
                       .device = device,
                       .memory_limit = device->memory_limit,
                       .optimizer_changed = PTHREAD_COND_INITIALIZER};
    if (getentropy(&tenant->etag_epoch, sizeof tenant->etag_epoch) != 0)
        tenant->etag_epoch = (uint64_t)clock_read(CLOCK_REALTIME);
    receipts_init(&tenant->receipts);
    registry_init(&tenant->tensors, sizeof(Resident));
    registry_init(&tenant->optimizers, sizeof(Optimizer));
    registry_init(&tenant->programs, sizeof(ProgramSlot));
    registry_init(&tenant->regions, sizeof(RegionSlot));
}

void tenant_release_waiters(Tenant *tenant) {
    registry_lock(&tenant->optimizers);
    tenant->is_closing = true;
    pthread_cond_broadcast(&tenant->optimizer_changed);
    registry_unlock(&tenant->optimizers);
}

void tenant_destroy(Tenant *tenant) {
    receipts_destroy(&tenant->receipts);
    registry_destroy(&tenant->regions, region_slot_empty);
    registry_destroy(&tenant->programs, program_slot_empty);
    registry_destroy(&tenant->optimizers, optimizer_empty);
    registry_destroy(&tenant->tensors, resident_empty);
}

Status tenant_check_tensor_count(const Tenant *tenant, size_t more) {
    if (more == 0 || tenant->tensor_count + more <= tenant->device->tensor_limit) return STATUS_OK;
    return fail(STATUS_OUT_OF_MEMORY, "a tenant has at most %zu tensors (--max-tensors)",
                tenant->device->tensor_limit);
}

static bool take(atomic_size_t *counter, size_t limit, size_t bytes) {
    size_t used = atomic_load(counter);
    do {
        if (bytes > limit - min_size(used, limit)) return false;
    } while (!atomic_compare_exchange_weak(counter, &used, used + bytes));
    return true;
}

static Status try_charge(Tenant *tenant, size_t bytes) {
    Device *device = tenant->device;
    const size_t limit = tenant->memory_limit;
    if (!take(&tenant->memory_used, limit, bytes))
        return fail(
            STATUS_OUT_OF_MEMORY, "there is no room for %zu more bytes: %zu of %zu are in use (%s)",
            bytes, (size_t)tenant->memory_used, limit,
            limit == device->memory_limit ? "--memory-limit" : "this tenant's \"memory_limit\"");
    if (take(&device->memory_used, device->memory_limit, bytes)) return STATUS_OK;
    tenant->memory_used -= bytes;
    return fail(
        STATUS_OUT_OF_MEMORY,
        "there is no room for %zu more bytes: the tenants together have reached --memory-limit",
        bytes);
}

Status tenant_charge(Tenant *tenant, size_t bytes) {
    LoanWait wait = {0};
    Status status = try_charge(tenant, bytes);
    while (loans_await(status, &wait)) status = try_charge(tenant, bytes);
    return status;
}

void tenant_charge_anyway(Tenant *tenant, size_t bytes) {
    tenant->memory_used += bytes;
    tenant->device->memory_used += bytes;
}

void tenant_refund(Tenant *tenant, size_t bytes) {
    tenant->memory_used -= bytes;
    tenant->device->memory_used -= bytes;
}
