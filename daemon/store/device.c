#include "daemon/store/device.h"

#include "kernels/host_pool.h"

enum { TICKS_BEFORE_TRIM = 8 };

Status device_open(Device *device, Backend *backend) {
    *device = (Device){.backend = backend,
                       .host_limit = SIZE_MAX,
                       .footprint.mutex = PTHREAD_MUTEX_INITIALIZER,
                       .tenants_mutex = PTHREAD_MUTEX_INITIALIZER};
    scheduler_init(&device->scheduler);
    for (unsigned i = 0; i < SCHEDULED_LANES; i++) {
        Workspace *workspace = &device->workspaces[i];
        TRY(backend->open_lane(backend, i < SHORT_LANES ? LANE_URGENT : LANE_COMPUTE,
                               &workspace->lane));
        workspace->lane->number = i;
        TRY(backend->allocate(backend, WORKSPACE_BYTES, (void **)&workspace->memory));
    }
    TRY(lane_pool_open(&device->utility, backend, LANE_URGENT, UTILITY_LANES));
    return lane_pool_open(&device->transfer, backend, LANE_TRANSFER,
                          backend->is_host ? 0 : TRANSFER_LANES);
}

void device_close(Device *device) {
    lane_pool_close(&device->transfer);
    lane_pool_close(&device->utility);
    for (size_t i = 0; i < SCHEDULED_LANES && device->workspaces[i].lane; i++) {
        device->backend->release(device->backend, device->workspaces[i].memory);
        device->backend->close_lane(device->workspaces[i].lane);
    }
}

static Status finish_and_return(Device *device, Lane *lane) {
    const Status status = device->backend->finish(lane);
    lane_pool_return(&device->utility, lane);
    return status;
}

Status device_copy(Device *device, void *to, const void *from, size_t bytes) {
    if (bytes == 0) return STATUS_OK;
    Lane *lane = lane_pool_lease(&device->utility);
    device->backend->copy(lane, to, from, bytes);
    return finish_and_return(device, lane);
}

Status device_fill(Device *device, const Tensor *tensor, const void *element) {
    if (tensor_count(tensor) == 0) return STATUS_OK;
    Lane *lane = lane_pool_lease(&device->utility);
    device->backend->fill(lane, tensor, element);
    return finish_and_return(device, lane);
}

Status device_convert(Device *device, const Tensor *to, const Tensor *from) {
    Lane *lane = lane_pool_lease(&device->utility);
    device->backend->tasks(lane,
                           &(Tasks){TASKS_CONVERT, tensor_count(to), .x = *from, .result = *to});
    return finish_and_return(device, lane);
}

Status device_zero(Device *device, void *memory, size_t bytes) {
    static const uint64_t zero = 0;
    const Tensor tensor = {memory, DATATYPE_UINT8, shape_vector(bytes)};
    return device_fill(device, &tensor, &zero);
}

void device_trim_if_idle(Device *device) {
    footprint_check(&device->footprint, device->host_limit, 0);
    if (atomic_exchange(&device->pool_was_used, false)) device->idle_ticks = 0;
    if (device->idle_ticks > TICKS_BEFORE_TRIM) return;
    if (device->idle_ticks++ < TICKS_BEFORE_TRIM) return;
    device->backend->trim(device->backend);
    if (!device->backend->is_host) host_pool_trim();
}
