#include "kernels/cpu/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <utlist.h>

// About what it costs to sleep and be woken. The steps of one request follow each other sooner.
enum { SPIN_NANOSECONDS = 50000 };

typedef struct Job {
    TaskSet set;
    atomic_size_t claimed;
    atomic_bool is_paused;
    atomic_uint helpers; // changed under the mutex
    struct Job *prev, *next;
} Job;

struct Workers {
    pthread_mutex_t mutex;
    pthread_cond_t posted;
    pthread_cond_t helper_left;
    Job *jobs;
    atomic_uint post_count;
    atomic_uint urgent_post_count;
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Waits briefly until `counter` has `value`, or with `wanted` false until it has another.
static void spin(const atomic_uint *counter, unsigned value, bool wanted) {
    const long long deadline = nanoseconds() + SPIN_NANOSECONDS;
    while ((atomic_load(counter) == value) != wanted && nanoseconds() < deadline) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

static bool do_next_task(Job *job) {
    const size_t index = atomic_fetch_add(&job->claimed, 1);
    if (index < job->set.count) job->set.task(job->set.context, index);
    return index < job->set.count;
}

static Job *unfinished_job(const Workers *workers) {
    Job *job = workers->jobs;
    while (job && (job->claimed >= job->set.count || job->is_paused)) job = job->next;
    return job;
}

// Called with the mutex held.
static void await_post(Workers *workers) {
    const unsigned seen = workers->post_count;
    pthread_mutex_unlock(&workers->mutex);
    spin(&workers->post_count, seen, false);
    pthread_mutex_lock(&workers->mutex);
    if (workers->post_count == seen && !workers->stopping)
        pthread_cond_wait(&workers->posted, &workers->mutex);
}

static void *help(void *argument) {
    Workers *workers = argument;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        Job *job = unfinished_job(workers);
        if (!job) {
            await_post(workers);
            continue;
        }
        job->helpers++;
        const unsigned seen = workers->urgent_post_count;
        pthread_mutex_unlock(&workers->mutex);
        while (do_next_task(job) && !job->is_paused &&
               (job->set.is_urgent || workers->urgent_post_count == seen))
            continue;
        pthread_mutex_lock(&workers->mutex);
        if (--job->helpers == 0) pthread_cond_broadcast(&workers->helper_left);
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

Status workers_start(unsigned threads, Workers **workers) {
    Workers *pool = calloc(1, sizeof *pool + threads * sizeof *pool->threads);
    if (!pool) return fail_out_of_host_memory();
    // All helpers reach for it at once, and each holds it for less time than a sleep takes.
    pool->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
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

// Called with the mutex held, which it releases.
static void announce(Workers *workers, const Job *job) {
    workers->post_count++;
    if (job->set.is_urgent) workers->urgent_post_count++;
    pthread_mutex_unlock(&workers->mutex);
    if (job->set.count > workers->thread_count)
        pthread_cond_broadcast(&workers->posted);
    else
        for (size_t i = 1; i < job->set.count; i++) pthread_cond_signal(&workers->posted);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
static void post(Workers *workers, Job *job) {
    pthread_mutex_lock(&workers->mutex);
    if (job->set.is_urgent)
        DL_PREPEND(workers->jobs, job);
    else
        DL_APPEND(workers->jobs, job);
    announce(workers, job);
}

// Helpers go to other jobs meanwhile, and do not come back to one that was stopped.
static Status attend(Workers *workers, Job *job) {
    const Interrupter *interrupter = job->set.interrupter;
    job->is_paused = true;
    TRY(interrupter->attend(interrupter->context));
    pthread_mutex_lock(&workers->mutex);
    job->is_paused = false;
    announce(workers, job);
    return STATUS_OK;
}

static Status work_on(Workers *workers, Job *job) {
    const Interrupter *interrupter = job->set.interrupter;
    do {
        if (interrupter && workers && job->claimed < job->set.count &&
            interrupter->is_due(interrupter->context))
            TRY(attend(workers, job));
    } while (do_next_task(job));
    return STATUS_OK;
}

Status workers_run(Workers *workers, const TaskSet *set) {
    Job job = {*set};
    if (set->count <= 1 || !workers || workers->thread_count == 0) return work_on(workers, &job);
    post(workers, &job);
    const Status status = work_on(workers, &job);
    spin(&job.helpers, 0, true);

    pthread_mutex_lock(&workers->mutex);
    DL_DELETE(workers->jobs, &job);
    while (job.helpers > 0) pthread_cond_wait(&workers->helper_left, &workers->mutex);
    pthread_mutex_unlock(&workers->mutex);
    return status;
}
