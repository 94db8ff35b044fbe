#include "kernels/cpu/cpu.h"
#include "kernels/math/line_formulas.h"

typedef struct {
    Lane *lane;
    const Lines *lines;
    Split split;
} LineJob;

static void run_share(void *context, size_t share) {
    const LineJob *job = context;
    const Lines lines = *job->lines;
    for (size_t i = task_start(&job->split, share); i < task_end(&job->split, share); i++) {
        const uint64_t fault = run_line_task(&lines, i, job->lane->position);
        if (fault != NO_FAULT) cpu_record_fault(job->lane, fault);
    }
}

void cpu_lines(Lane *lane, const Lines *lines) {
    LineJob job = {lane, lines, split_items(lines->count, lines->effort)};
    cpu_run(lane, run_share, &job, &job.split);
}
