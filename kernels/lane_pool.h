// A fixed set of lanes, each leased to one thread at a time. Those who wait are served in turn, so
// a thread that returns its lane and asks again cannot keep them out.
#pragma once

#include "kernels/backend.h"

#include <pthread.h>

enum { MAX_POOL_LANES = 64 };

typedef struct LaneWaiter LaneWaiter;

typedef struct {
    pthread_mutex_t mutex;
    LaneWaiter *waiters;
    Lane *idle[MAX_POOL_LANES];
    size_t idle_count;
} LanePool;

// Close the pool whatever the result, once every lane is back.
Status lane_pool_open(LanePool *pool, Backend *backend, LaneKind kind, size_t count);
void lane_pool_close(LanePool *pool);

Lane *lane_pool_lease(LanePool *pool);
// NULL if none is idle.
Lane *lane_pool_try_lease(LanePool *pool);
// The lane's work must be finished.
void lane_pool_return(LanePool *pool, Lane *lane);
