// Shares out work whose items are independent, and may each find a fault.
#pragma once

#include "kernels/cpu/cpu.h"

typedef struct {
    Lane *lane;
    const void *work;
    Split split;
} ItemJob;

// Defines a Task for cpu_run_items(). It is a macro so that the formula is inlined in the loop.
#define ITEM_TASK(name, Work, run_item)                                                            \
    static void name(void *context, size_t share) {                                                \
        const ItemJob *job = context;                                                              \
        const Work work = *(const Work *)job->work;                                                \
        for (size_t i = task_start(&job->split, share); i < task_end(&job->split, share); i++) {   \
            const uint64_t fault = run_item(&work, i, job->lane->position);                        \
            if (fault != NO_FAULT) cpu_record_fault(job->lane, fault);                             \
        }                                                                                          \
    }

static inline void cpu_run_items(Lane *lane, Task *task, const void *work, Split split) {
    ItemJob job = {lane, work, split};
    cpu_run(lane, task, &job, &job.split);
}
