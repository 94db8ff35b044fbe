#include "kernels/lane_pool.h"

#include <utlist.h>

struct LaneWaiter {
    pthread_cond_t served;
    Lane *lane;
    LaneWaiter *prev, *next;
};

Status lane_pool_open(LanePool *pool, Backend *backend, LaneKind kind, size_t count) {
    *pool = (LanePool){.mutex = PTHREAD_MUTEX_INITIALIZER};
    for (; pool->idle_count < min_size(count, MAX_POOL_LANES); pool->idle_count++) {
        TRY(backend->open_lane(backend, kind, &pool->idle[pool->idle_count]));
        pool->idle[pool->idle_count]->number = (unsigned)pool->idle_count;
    }
    return STATUS_OK;
}

void lane_pool_close(LanePool *pool) {
    while (pool->idle_count > 0) {
        Lane *lane = pool->idle[--pool->idle_count];
        lane->backend->close_lane(lane);
    }
}

Lane *lane_pool_lease(LanePool *pool) {
    LaneWaiter waiter = {.served = PTHREAD_COND_INITIALIZER};
    pthread_mutex_lock(&pool->mutex);
    if (pool->idle_count > 0)
        waiter.lane = pool->idle[--pool->idle_count];
    else
        DL_APPEND(pool->waiters, &waiter);
    while (!waiter.lane) pthread_cond_wait(&waiter.served, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_destroy(&waiter.served);
    return waiter.lane;
}

Lane *lane_pool_try_lease(LanePool *pool) {
    pthread_mutex_lock(&pool->mutex);
    Lane *lane = pool->idle_count > 0 ? pool->idle[--pool->idle_count] : NULL;
    pthread_mutex_unlock(&pool->mutex);
    return lane;
}

void lane_pool_return(LanePool *pool, Lane *lane) {
    pthread_mutex_lock(&pool->mutex);
    LaneWaiter *first = pool->waiters;
    if (first) {
        DL_DELETE(pool->waiters, first);
        first->lane = lane;
        pthread_cond_signal(&first->served);
    } else {
        pool->idle[pool->idle_count++] = lane;
    }
    pthread_mutex_unlock(&pool->mutex);
}
