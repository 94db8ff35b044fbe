#include "daemon/store/changes.h"

#include <pthread.h>

// Changes share it. A pause goes first, or a stream of them would starve it.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic uint64_t count;
static atomic_bool has_stopped;

static _Thread_local _Atomic uint64_t *watcher;
static _Thread_local bool is_inside;
static _Thread_local uint64_t count_here;

static void leave(void) {
    if (is_inside) pthread_rwlock_unlock(&gate);
    is_inside = false;
}

Status change_begin(void) {
    leave();
    pthread_rwlock_rdlock(&gate);
    is_inside = true;
    if (!has_stopped) return STATUS_OK;
    leave();
    return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
}

Status change_end(Status status) {
    if (status == STATUS_OK) count++;
    count_here += status == STATUS_OK;
    if (status == STATUS_OK && watcher)
        ++*watcher;
    else
        leave();
    return status;
}

void changes_watch(_Atomic uint64_t *changes) {
    watcher = changes;
}

void changes_unwatch(void) {
    watcher = NULL;
    leave();
}

uint64_t changes_count(void) {
    return count;
}

uint64_t changes_count_here(void) {
    return count_here;
}

void changes_pause(void) {
    pthread_rwlock_wrlock(&gate);
}

void changes_resume(void) {
    pthread_rwlock_unlock(&gate);
}

void changes_stop(void) {
    has_stopped = true;
}
