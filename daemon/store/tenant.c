#include "daemon/store/tenant.h"

#include "daemon/store/optimizer.h"
#include "daemon/store/region.h"
#include "daemon/store/stored_program.h"

#include <sys/random.h>

void tenant_init(Tenant *tenant, const char *name, Device *device) {
    *tenant =
        (Tenant){.name = name, .device = device, .optimizer_changed = PTHREAD_COND_INITIALIZER};
    tenant_set_limits(tenant, 0, 0);
    if (getentropy(&tenant->etag_epoch, sizeof tenant->etag_epoch) != 0)
        tenant->etag_epoch = (uint64_t)clock_read(CLOCK_REALTIME);
    receipts_init(&tenant->receipts);
    registry_init(&tenant->tensors, sizeof(Resident));
    registry_init(&tenant->optimizers, sizeof(Optimizer));
    registry_init(&tenant->programs, sizeof(ProgramSlot));
    registry_init(&tenant->regions, sizeof(RegionSlot));
}

void tenant_set_limits(Tenant *tenant, size_t memory, size_t host_memory) {
    const Device *device = tenant->device;
    tenant->memory_limit = memory ? min_size(memory, device->memory_limit) : device->memory_limit;
    if (!host_memory) host_memory = memory ? tenant->memory_limit + HOST_HEADROOM : SIZE_MAX;
    tenant->host_limit = min_size(host_memory, device->host_limit);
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
