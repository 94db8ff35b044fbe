// Between a half type and the pass's own, a vector at a time.
#include "kernels/cpu/loops/block.h"

typedef struct {
    const Tasks *tasks;
    Split split;
} Job;

static void convert_share(void *context, size_t share) {
    const Job *job = context;
    const Tensor *from = &job->tasks->x;
    const Tensor *to = &job->tasks->result;
    const size_t first = task_start(&job->split, share);
    const size_t count = task_end(&job->split, share) - first;
    if (to->datatype == REAL_DATATYPE)
        block_read((real *)to->data + first, from->data, from->datatype, first, count);
    else
        block_write((const real *)from->data + first, to->data, to->datatype, first, count);
}

void PASS_NAME(cpu_convert)(Lane *lane, const Tasks *tasks) {
    Job job = {tasks, split_items(tasks->count, 1)};
    cpu_run(lane, convert_share, &job, &job.split);
}
