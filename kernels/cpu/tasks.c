#include "kernels/cpu/cpu.h"
#include "kernels/math/task_formulas.h"

typedef struct {
    Lane *lane;
    const Tasks *tasks;
    Split split;
} TaskJob;

static void run_share(void *context, size_t share) {
    const TaskJob *job = context;
    const Tasks tasks = *job->tasks;
    for (size_t i = task_start(&job->split, share); i < task_end(&job->split, share); i++) {
        const uint64_t fault = run_task(&tasks, i, job->lane->position);
        if (fault != NO_FAULT) cpu_record_fault(job->lane, fault);
    }
}

void cpu_tasks(Lane *lane, const Tasks *tasks) {
    TaskJob job = {lane, tasks, split_items(tasks->count, tasks->effort)};
    cpu_run(lane, run_share, &job, &job.split);
}
