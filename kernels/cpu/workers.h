// One pool of threads, shared by every caller. A caller works on its own job too, so a job always
// advances, and a job of one task never leaves its thread.
#pragma once

#include "kernels/backend.h"

typedef struct Workers Workers;
typedef void Task(void *context, size_t index);

// `threads` counts the caller.
Status workers_start(unsigned threads, Workers **workers);
void workers_stop(Workers *workers);

typedef struct {
    Task *task;
    void *context;
    size_t count;
    bool is_urgent;                 // helpers leave other work for it, each when its task ends
    const Interrupter *interrupter; // may be NULL; it is asked before each of the caller's tasks
} TaskSet;

// Calls task(context, i) for each i below `count`, in any order, and returns when all are done.
// Only the interrupter can fail it, and then some are left out. With no workers, the caller does
// all.
Status workers_run(Workers *workers, const TaskSet *set);
