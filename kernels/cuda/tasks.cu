// The kernels for the work whose source the CPU shares.
#include "kernels/cuda/cuda.cuh"
#include "kernels/math/draw_formulas.h"
#include "kernels/math/element_formulas.h"
#include "kernels/math/line_formulas.h"
#include "kernels/math/task_formulas.h"

namespace {

struct TaskJob {
    Tasks tasks;
    Faults faults;
};

struct ElementJob {
    Elementwise work;
    size_t count;
};

struct LineJob {
    Lines lines;
    Faults faults;
};

struct DrawJob {
    Draws draws;
    size_t count;
    Faults faults;
};

// Gathers wait on memory, so the rarer kinds of task must not take registers that cost a block.
#if __CUDA_ARCH__ >= 800
constexpr int RESIDENT_BLOCKS = 6;
#else
constexpr int RESIDENT_BLOCKS = 4;
#endif

__global__ __launch_bounds__(BLOCK,
                             RESIDENT_BLOCKS) void run_tasks(const __grid_constant__ TaskJob job) {
    await_earlier_kernels();
    FOR_GRID(task, job.tasks.count) {
        const uint64_t fault = run_task(&job.tasks, task, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

__global__ void run_elementwise(const __grid_constant__ ElementJob job) {
    await_earlier_kernels();
    FOR_GRID(index, job.count) {
        const Offsets at = offsets_of(&job.work, index);
        apply_element(&job.work, job.work.kind, &at);
    }
}

__global__ void run_lines(const __grid_constant__ LineJob job) {
    await_earlier_kernels();
    FOR_GRID(task, job.lines.count) {
        const uint64_t fault = run_line_task(&job.lines, task, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

__global__ void run_draws(const __grid_constant__ DrawJob job) {
    await_earlier_kernels();
    FOR_GRID(i, job.count) {
        const uint64_t fault = run_draw(&job.draws, i, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

} // namespace

void cuda_tasks(Lane *lane, const Tasks *tasks) {
    cuda_launch(lane, run_tasks, grid_over(tasks->count), TaskJob{*tasks, faults_of(lane)});
}

void cuda_elementwise(Lane *lane, const Elementwise *work) {
    const size_t count = shape_count(&work->shape);
    cuda_launch(lane, run_elementwise, grid_over(count), ElementJob{*work, count});
}

void cuda_lines(Lane *lane, const Lines *lines) {
    cuda_launch(lane, run_lines, grid_over(lines->count), LineJob{*lines, faults_of(lane)});
}

void cuda_draws(Lane *lane, const Draws *draws) {
    const size_t count = tensor_count(&draws->result);
    cuda_launch(lane, run_draws, grid_over(count), DrawJob{*draws, count, faults_of(lane)});
}
