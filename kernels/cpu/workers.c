#include "kernels/cpu/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <utlist.h>

typedef struct Job {
    Task *task;
    void *context;
    size_t count;
    atomic_size_t claimed;
    unsigned helpers; // under the mutex
    struct Job *prev, *next;
} Job;

struct Workers {
    pthread_mutex_t mutex;
    pthread_cond_t posted;
    pthread_cond_t helper_left;
    Job *jobs;
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static void work_on(Job *job) {
    for (size_t index; (index = atomic_fetch_add(&job->claimed, 1)) < job->count;)
        job->task(job->context, index);
}

static Job *unfinished_job(const Workers *workers) {
    Job *job = workers->jobs;
    while (job && atomic_load(&job->claimed) >= job->count) job = job->next;
    return job;
}

static void *help(void *argument) {
    Workers *workers = argument;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        Job *job = unfinished_job(workers);
        if (!job) {
            pthread_cond_wait(&workers->posted, &workers->mutex);
            continue;
        }
        job->helpers++;
        pthread_mutex_unlock(&workers->mutex);
        work_on(job);
        pthread_mutex_lock(&workers->mutex);
        if (--job->helpers == 0) pthread_cond_broadcast(&workers->helper_left);
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

Status workers_start(unsigned threads, Workers **workers) {
    Workers *pool = calloc(1, sizeof *pool + threads * sizeof *pool->threads);
    if (!pool) return fail_out_of_host_memory();
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->posted, NULL);
    pthread_cond_init(&pool->helper_left, NULL);
    for (; pool->thread_count + 1 < threads; pool->thread_count++) {
        if (pthread_create(&pool->threads[pool->thread_count], NULL, help, pool) != 0) {
            workers_stop(pool);
            return fail(STATUS_UNAVAILABLE, "cannot start %u threads", threads);
        }
    }
    *workers = pool;
    return STATUS_OK;
}

void workers_stop(Workers *workers) {
    pthread_mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->posted);
    pthread_mutex_unlock(&workers->mutex);
    for (unsigned i = 0; i < workers->thread_count; i++) pthread_join(workers->threads[i], NULL);
    free(workers);
}

void workers_run(Workers *workers, Task *task, void *context, size_t count) {
    Job job = {.task = task, .context = context, .count = count};
    if (count <= 1 || workers->thread_count == 0) {
        work_on(&job);
        return;
    }
    pthread_mutex_lock(&workers->mutex);
    DL_APPEND(workers->jobs, &job);
    for (size_t i = 1; i < count && i <= workers->thread_count; i++)
        pthread_cond_signal(&workers->posted);
    pthread_mutex_unlock(&workers->mutex);

    work_on(&job);

    pthread_mutex_lock(&workers->mutex);
    DL_DELETE(workers->jobs, &job);
    while (job.helpers > 0) pthread_cond_wait(&workers->helper_left, &workers->mutex);
    pthread_mutex_unlock(&workers->mutex);
}
