// A back end and its lanes. A thread holds at most one compute lane, takes it after its locks, and
// never keeps it while it waits on a socket.
#pragma once

#include "daemon/scheduler/scheduler.h"
#include "daemon/store/deferrals.h"
#include "daemon/system/footprint.h"
#include "kernels/lane_pool.h"

#include <stdatomic.h>

enum { UTILITY_LANES = 8, TRANSFER_LANES = 32, WORKSPACE_BYTES = 1 << 20 };

// One of the scheduler's lanes, with device memory of its own so that a small request allocates
// nothing.
typedef struct {
    Lane *lane;
    char *memory;
} Workspace;

typedef struct Journal Journal;

typedef struct {
    Backend *backend;
    Journal *journal; // NULL with no state directory, and until that has been read
    Scheduler scheduler;
    DeferredTotals unsaved;
    LanePool utility; // for copies and fills, which are not scheduled
    LanePool transfer;
    Workspace workspaces[SCHEDULED_LANES];
    size_t memory_limit; // for all tenants together
    atomic_size_t memory_used;
    size_t host_limit; // likewise
    atomic_size_t host_used;
    Footprint footprint;
    atomic_bool is_restoring;      // what was once accepted is not refused by a tenant's limits
    bool may_restore_beyond_limit; // nor by `memory_limit`, unless that has been lowered
    size_t tensor_limit;           // for each
    atomic_bool pool_was_used;     // since device_trim_if_idle() last looked
    unsigned idle_ticks;
    pthread_mutex_t tenants_mutex;
    struct Tenant *tenants; // whose caches give way when the host's memory runs out
} Device;

// Close the device whatever the result. The back end stays the caller's.
Status device_open(Device *device, Backend *backend);
void device_close(Device *device);

// Each leases a utility lane and waits for the work.
Status device_copy(Device *device, void *to, const void *from, size_t bytes);
Status device_fill(Device *device, const Tensor *tensor, const void *element);
Status device_convert(Device *device, const Tensor *to, const Tensor *from);
Status device_zero(Device *device, void *memory, size_t bytes);

// Gives back freed memory, since others share the card and the host.
// One thread calls this a few times a second.
void device_trim_if_idle(Device *device);
