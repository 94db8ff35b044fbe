// Deals rows out to the threads. A row is never shared, so no sum depends on how many there are.
#include "kernels/cpu/rows.h"
#include "kernels/cpu/vectors.h"

// Fewer environments to a task would share cache lines between threads.
enum { LEAST_ENVIRONMENTS = 256 };

Split split_rows(Axis axis) {
    const size_t least = divide_up(TASK_ELEMENTS, max_size(axis.length, 1));
    return split_work(axis.outer * axis.inner,
                      rows_run_side_by_side(axis) ? round_up(least, VECTOR) : least, MAX_TASKS);
}

typedef struct {
    const Softmax *softmax;
    SoftmaxLoop *loop;
    Split split;
} SoftmaxJob;

static void softmax_task(void *context, size_t task) {
    const SoftmaxJob *job = context;
    job->loop(job->softmax, task_start(&job->split, task), task_end(&job->split, task));
}

void cpu_softmax(Lane *lane, const Softmax *softmax) {
    const Axis axis = softmax->axis;
    const Datatype datatype = softmax->x.datatype;
    SoftmaxJob job = {softmax, CPU_PASS(SoftmaxLoop, cpu_softmax_rows, lane, datatype),
                      split_rows(axis)};
    if (!rows_run_side_by_side(axis) && axis.length <= LONGEST_SHORT_ROW &&
        !tensor_is_present(&softmax->upstream))
        job.loop = CPU_PASS(SoftmaxLoop, cpu_short_softmax_rows, lane, datatype);
    cpu_run(lane, softmax_task, &job, &job.split);
}

typedef struct {
    const Advantages *advantages;
    AdvantagesLoop *loop;
    Split split;
} AdvantagesJob;

static void advantages_task(void *context, size_t task) {
    const AdvantagesJob *job = context;
    job->loop(job->advantages, task_start(&job->split, task), task_end(&job->split, task));
}

void cpu_advantages(Lane *lane, const Advantages *advantages) {
    const Tensor *rewards = &advantages->rewards;
    const Axis steps = axis_of(&rewards->shape, 0);
    const size_t least = divide_up(TASK_ELEMENTS, max_size(steps.length, 1));
    AdvantagesJob job = {advantages,
                         CPU_PASS(AdvantagesLoop, cpu_advantage_columns, lane, rewards->datatype),
                         split_work(steps.inner, round_up(least, LEAST_ENVIRONMENTS), MAX_TASKS)};
    cpu_run(lane, advantages_task, &job, &job.split);
}
