#include "kernels/lane_pool.h"

Status lane_pool_open(LanePool *pool, Backend *backend, LaneKind kind, size_t count) {
    *pool = (LanePool){.mutex = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER};
    for (; pool->idle_count < min_size(count, MAX_POOL_LANES); pool->idle_count++)
        TRY(backend->open_lane(backend, kind, &pool->idle[pool->idle_count]));
    return STATUS_OK;
}

void lane_pool_close(LanePool *pool) {
    while (pool->idle_count > 0) {
        Lane *lane = pool->idle[--pool->idle_count];
        lane->backend->close_lane(lane);
    }
}

Lane *lane_pool_lease(LanePool *pool) {
    pthread_mutex_lock(&pool->mutex);
    while (pool->idle_count == 0) pthread_cond_wait(&pool->returned, &pool->mutex);
    Lane *lane = pool->idle[--pool->idle_count];
    pthread_mutex_unlock(&pool->mutex);
    return lane;
}

Lane *lane_pool_try_lease(LanePool *pool) {
    pthread_mutex_lock(&pool->mutex);
    Lane *lane = pool->idle_count > 0 ? pool->idle[--pool->idle_count] : NULL;
    pthread_mutex_unlock(&pool->mutex);
    return lane;
}

void lane_pool_return(LanePool *pool, Lane *lane) {
    pthread_mutex_lock(&pool->mutex);
    pool->idle[pool->idle_count++] = lane;
    pthread_cond_signal(&pool->returned);
    pthread_mutex_unlock(&pool->mutex);
}
