#include "kernels/cuda/cuda.cuh"
#include "kernels/math/task_formulas.h"

namespace {

struct TaskJob {
    Tasks tasks;
    Faults faults;
};

__global__ void run_tasks(const __grid_constant__ TaskJob job) {
    await_earlier_kernels();
    FOR_GRID(task, job.tasks.count) {
        const uint64_t fault = run_task(&job.tasks, task, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

} // namespace

void cuda_tasks(Lane *lane, const Tasks *tasks) {
    cuda_launch(lane, run_tasks, grid_over(tasks->count), TaskJob{*tasks, faults_of(lane)});
}
