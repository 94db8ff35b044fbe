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
    receipts_init(&tenant->receipts, tenant);
    registry_init(&tenant->tensors, tenant, sizeof(Resident));
    registry_init(&tenant->optimizers, tenant, sizeof(Optimizer));
    registry_init(&tenant->programs, tenant, sizeof(ProgramSlot));
    registry_init(&tenant->regions, tenant, sizeof(RegionSlot));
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

static Status check_tensor_count(size_t present, size_t more, size_t limit) {
    if (present + more <= limit) return STATUS_OK;
    if (present >= limit)
        return fail(STATUS_OUT_OF_MEMORY, "a tenant has at most %zu tensors (--max-tensors)",
                    limit);
    return fail(STATUS_TOO_LARGE,
                "the request adds %zu tensors to %zu, and a tenant has at most %zu (--max-tensors)",
                more, present, limit);
}

Status tenant_check_tensor_room(const Tenant *tenant) {
    return check_tensor_count(tenant->tensor_count, 1, tenant->device->tensor_limit);
}

Status tenant_reserve_tensors(Tenant *tenant, size_t count) {
    if (count == 0) return STATUS_OK;
    registry_lock(&tenant->tensors);
    const Status status = check_tensor_count(tenant->tensor_count + tenant->reserved_tensors, count,
                                             tenant->device->tensor_limit);
    if (status == STATUS_OK) tenant->reserved_tensors += count;
    registry_unlock(&tenant->tensors);
    return status;
}

void tenant_end_reservation(Tenant *tenant, size_t count) {
    tenant->reserved_tensors -= count;
}
