// One pool of threads, shared by every caller. A caller works on its own job too, so a job always
// advances, and a job of one task never leaves its thread.
#pragma once

#include "protocol/status.h"

#include <stddef.h>

typedef struct Workers Workers;
typedef void Task(void *context, size_t index);

// `threads` counts the caller.
Status workers_start(unsigned threads, Workers **workers);
void workers_stop(Workers *workers);

// Calls task(context, i) for each i below `count`, in any order, and returns when all are done.
void workers_run(Workers *workers, Task *task, void *context, size_t count);
