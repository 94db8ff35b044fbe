#include "kernels/cpu/cpu.h"
#include "kernels/math/draw_formulas.h"

typedef struct {
    Lane *lane;
    const Draws *draws;
    Split split;
} DrawJob;

static void run_share(void *context, size_t share) {
    const DrawJob *job = context;
    const Draws draws = *job->draws;
    for (size_t i = task_start(&job->split, share); i < task_end(&job->split, share); i++) {
        const uint64_t fault = run_draw(&draws, i, job->lane->position);
        if (fault != NO_FAULT) cpu_record_fault(job->lane, fault);
    }
}

void cpu_draws(Lane *lane, const Draws *draws) {
    enum { EFFORT = 16 };
    DrawJob job = {lane, draws, split_items(tensor_count(&draws->result), EFFORT)};
    cpu_run(lane, run_share, &job, &job.split);
}
