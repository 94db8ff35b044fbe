#include "daemon/store/tenant.h"

#include "daemon/store/model.h"
#include "daemon/store/optimizer.h"
#include "daemon/store/region.h"
#include "daemon/store/session.h"

#include <sys/random.h>
#include <utlist.h>

static Status charge_for_cache(void *tenant, size_t bytes) {
    return tenant_charge_host_at_once(tenant, bytes);
}

static void refund_for_cache(void *tenant, size_t bytes) {
    tenant_refund_host(tenant, bytes);
}

void tenant_init(Tenant *tenant, const char *name, Device *device) {
    *tenant =
        (Tenant){.name = name, .device = device, .optimizer_changed = PTHREAD_COND_INITIALIZER};
    tenant_set_limits(tenant, 0, 0);
    if (getentropy(&tenant->version_epoch, sizeof tenant->version_epoch) != 0)
        tenant->version_epoch = (uint64_t)clock_read(CLOCK_REALTIME);
    receipts_init(&tenant->receipts, tenant);
    registry_init(&tenant->tensors, tenant, sizeof(Resident));
    registry_init(&tenant->optimizers, tenant, sizeof(Optimizer));
    registry_init(&tenant->models, tenant, sizeof(ModelSlot));
    registry_init(&tenant->sessions, tenant, sizeof(Session));
    registry_init(&tenant->regions, tenant, sizeof(RegionSlot));
    pthread_mutex_init(&tenant->preparing, NULL);
    pthread_mutex_init(&tenant->prepared_mutex, NULL);
    queue_init(&tenant->queue);
    gate_init(&tenant->gate);
    cache_init(&tenant->cache, (Payer){tenant, charge_for_cache, refund_for_cache});
    pthread_mutex_lock(&device->tenants_mutex);
    DL_APPEND2(device->tenants, tenant, previous_on_device, next_on_device);
    pthread_mutex_unlock(&device->tenants_mutex);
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
    Device *device = tenant->device;
    pthread_mutex_lock(&device->tenants_mutex);
    DL_DELETE2(device->tenants, tenant, previous_on_device, next_on_device);
    pthread_mutex_unlock(&device->tenants_mutex);
    receipts_destroy(&tenant->receipts);
    registry_destroy(&tenant->regions, region_slot_empty);
    registry_destroy(&tenant->models, model_slot_empty);
    registry_destroy(&tenant->optimizers, optimizer_empty);
    registry_destroy(&tenant->tensors, resident_empty);
    registry_destroy(&tenant->sessions, NULL);
    cache_destroy(&tenant->cache);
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
    if (tenant->device->is_restoring) return STATUS_OK;
    return check_tensor_count(tenant->tensor_count, 1, tenant->device->tensor_limit);
}

// A restore takes what was once accepted, even if the limit has since been lowered.
static bool take_places(const Tenant *tenant, atomic_size_t *places, size_t count, size_t limit,
                        size_t *present) {
    *present = *places;
    do {
        if (*present + count > limit && !tenant->device->is_restoring) return false;
    } while (!atomic_compare_exchange_weak(places, present, *present + count));
    return true;
}

Status tenant_reserve_tensors(Tenant *tenant, size_t count) {
    const size_t limit = tenant->device->tensor_limit;
    size_t present = 0;
    if (take_places(tenant, &tenant->tensor_places, count, limit, &present)) return STATUS_OK;
    return check_tensor_count(present, count, limit);
}

Status tenant_reserve_models(Tenant *tenant, size_t count) {
    size_t present = 0;
    if (take_places(tenant, &tenant->model_places, count, MAX_MODELS, &present)) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "a tenant has at most %d stored programs and models", MAX_MODELS);
}
