// The kernels for the work whose source the CPU shares.
#include "kernels/cuda/cuda.cuh"
#include "kernels/math/draw_formulas.h"
#include "kernels/math/element_formulas.h"
#include "kernels/math/line_formulas.h"
#include "kernels/math/task_formulas.h"

namespace {

template <typename Work>
struct ItemJob {
    Work work;
    size_t count;
    Faults faults;
};

template <typename Work>
DEVICE void run_items(const ItemJob<Work> &job,
                      uint64_t (*run_item)(const Work *, size_t index, unsigned position)) {
    FOR_GRID(index, job.count) {
        const uint64_t fault = run_item(&job.work, index, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

template <typename Work>
void launch_items(Lane *lane, void (*kernel)(ItemJob<Work>), const Work *work, size_t count) {
    cuda_launch(lane, kernel, grid_over(count), ItemJob<Work>{*work, count, faults_of(lane)});
}

// Gathers wait on memory, so the rarer kinds of task must not take registers that cost a block.
#if __CUDA_ARCH__ >= 800
constexpr int RESIDENT_BLOCKS = 6;
#else
constexpr int RESIDENT_BLOCKS = 4;
#endif

__global__
__launch_bounds__(BLOCK,
                  RESIDENT_BLOCKS) void run_tasks(const __grid_constant__ ItemJob<Tasks> job) {
    await_earlier_kernels();
    run_items(job, run_task);
}

__global__ void run_lines(const __grid_constant__ ItemJob<Lines> job) {
    await_earlier_kernels();
    run_items(job, run_line_task);
}

__global__ void run_draws(const __grid_constant__ ItemJob<Draws> job) {
    await_earlier_kernels();
    run_items(job, run_draw);
}

__global__ void run_elementwise(const __grid_constant__ ItemJob<Elementwise> job) {
    await_earlier_kernels();
    FOR_GRID(index, job.count) {
        const Offsets at = offsets_of(&job.work, index);
        apply_element(&job.work, job.work.kind, &at);
    }
}

} // namespace

void cuda_tasks(Lane *lane, const Tasks *tasks) {
    if (!cuda_convert_packs(lane, tasks)) launch_items(lane, run_tasks, tasks, tasks->count);
}

void cuda_lines(Lane *lane, const Lines *lines) {
    launch_items(lane, run_lines, lines, lines->count);
}

void cuda_draws(Lane *lane, const Draws *draws) {
    launch_items(lane, run_draws, draws, tensor_count(&draws->result));
}

void cuda_elementwise(Lane *lane, const Elementwise *work) {
    if (work->kind == ELEMENT_COPY && cuda_copy_strided(lane, work)) return;
    launch_items(lane, run_elementwise, work, shape_count(&work->shape));
}
