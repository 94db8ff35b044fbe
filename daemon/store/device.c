#include "daemon/store/device.h"

#include "kernels/host_pool.h"

enum { TICKS_BEFORE_TRIM = 8 };

Status device_open(Device *device, Backend *backend) {
    *device = (Device){.backend = backend,
                       .host_limit = SIZE_MAX,
                       .footprint.mutex = PTHREAD_MUTEX_INITIALIZER,
                       .tenants_mutex = PTHREAD_MUTEX_INITIALIZER};
    TRY(lane_pool_open(&device->compute, backend, LANE_COMPUTE, COMPUTE_LANES));
    TRY(lane_pool_open(&device->transfer, backend, LANE_TRANSFER,
                       backend->is_host ? 0 : TRANSFER_LANES));
    for (size_t i = 0; i < COMPUTE_LANES; i++) {
        void *memory = NULL;
        TRY(backend->allocate(backend, WORKSPACE_BYTES, &memory));
        device->workspaces[i] = (Workspace){device->compute.idle[i], memory};
    }
    return STATUS_OK;
}

void device_close(Device *device) {
    for (size_t i = 0; i < COMPUTE_LANES && device->workspaces[i].memory; i++)
        device->backend->release(device->backend, device->workspaces[i].memory);
    lane_pool_close(&device->transfer);
    lane_pool_close(&device->compute);
}

Workspace device_lease(Device *device) {
    const Lane *lane = lane_pool_lease(&device->compute);
    const Workspace *workspace = device->workspaces;
    while (workspace->lane != lane) workspace++;
    return *workspace;
}

void device_return(Device *device, Workspace workspace) {
    lane_pool_return(&device->compute, workspace.lane);
}

static Status finish_and_return(Device *device, Workspace workspace) {
    const Status status = device->backend->finish(workspace.lane);
    device_return(device, workspace);
    return status;
}

Status device_copy(Device *device, void *to, const void *from, size_t bytes) {
    if (bytes == 0) return STATUS_OK;
    const Workspace workspace = device_lease(device);
    device->backend->copy(workspace.lane, to, from, bytes);
    return finish_and_return(device, workspace);
}

Status device_fill(Device *device, const Tensor *tensor, const void *element) {
    if (tensor_count(tensor) == 0) return STATUS_OK;
    const Workspace workspace = device_lease(device);
    device->backend->fill(workspace.lane, tensor, element);
    return finish_and_return(device, workspace);
}

Status device_convert(Device *device, const Tensor *to, const Tensor *from) {
    const Workspace workspace = device_lease(device);
    device->backend->tasks(workspace.lane,
                           &(Tasks){TASKS_CONVERT, tensor_count(to), .x = *from, .result = *to});
    return finish_and_return(device, workspace);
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
