#include "daemon/store/tenant.h"

#include "daemon/store/optimizer.h"
#include "daemon/store/region.h"
#include "daemon/store/stored_program.h"

#include <sys/random.h>

void tenant_init(Tenant *tenant, const char *name, Device *device, size_t memory_limit) {
    *tenant = (Tenant){.name = name,
                       .device = device,
                       .memory_limit = memory_limit,
                       .optimizer_changed = PTHREAD_COND_INITIALIZER};
    if (getentropy(&tenant->etag_epoch, sizeof tenant->etag_epoch) != 0)
        tenant->etag_epoch = (uint64_t)clock_read(CLOCK_REALTIME);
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
    registry_destroy(&tenant->regions, region_slot_empty);
    registry_destroy(&tenant->programs, program_slot_empty);
    registry_destroy(&tenant->optimizers, optimizer_empty);
    registry_destroy(&tenant->tensors, resident_empty);
}

Status tenant_charge(Tenant *tenant, size_t bytes) {
    const size_t limit = tenant->memory_limit;
    size_t used = atomic_load(&tenant->memory_used);
    do {
        if (bytes > limit - min_size(used, limit))
            return fail(STATUS_OUT_OF_MEMORY,
                        "there is no room for %zu more bytes: %zu of %zu are in use "
                        "(--memory-limit)",
                        bytes, used, limit);
    } while (!atomic_compare_exchange_weak(&tenant->memory_used, &used, used + bytes));
    return STATUS_OK;
}

void tenant_refund(Tenant *tenant, size_t bytes) {
    atomic_fetch_sub(&tenant->memory_used, bytes);
}
