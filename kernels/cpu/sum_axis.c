#include "kernels/cpu/cpu.h"
#include "kernels/math/scalar.h"

// Neighbouring outputs are summed side by side, so that reads stay contiguous.
enum { STRIP = 256, LONGEST_RUN = 512 };

typedef struct {
    const Tensor *from;
    const Tensor *to;
    Axis axis;
    double divisor;
    size_t strips; // for each outer index
    Split split;
} SumJob;

// A long run is halved, since adding one by one lets FP64's rounding grow with the length.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the length
static void sum_rows(const SumJob *job, size_t start, size_t rows, size_t width,
                     double *restrict sums) {
    const size_t stride = job->axis.inner;
    if (rows > LONGEST_RUN) {
        double later[STRIP];
        sum_rows(job, start, rows / 2, width, sums);
        sum_rows(job, start + rows / 2 * stride, rows - rows / 2, width, later);
        for (size_t i = 0; i < width; i++) sums[i] += later[i];
        return;
    }
    for (size_t i = 0; i < width; i++) sums[i] = 0;
    for (size_t row = 0; row < rows; row++, start += stride)
        for (size_t i = 0; i < width; i++)
            sums[i] += load_double(job->from->data, job->from->datatype, start + i);
}

static void sum_strip(const SumJob *job, size_t outer, size_t first) {
    const Axis axis = job->axis;
    const size_t width = min_size(STRIP, axis.inner - first);
    double sums[STRIP];
    sum_rows(job, outer * axis.length * axis.inner + first, axis.length, width, sums);
    for (size_t i = 0; i < width; i++)
        store_double(job->to->data, job->to->datatype, outer * axis.inner + first + i,
                     sums[i] / job->divisor);
}

static void sum_task(void *context, size_t task) {
    const SumJob *job = context;
    for (size_t i = task_start(&job->split, task); i < task_end(&job->split, task); i++)
        sum_strip(job, i / job->strips, i % job->strips * STRIP);
}

void cpu_sum_axis(Lane *lane, const Tensor *from, Axis axis, const Tensor *to, double divisor) {
    const size_t strips = divide_up(axis.inner, STRIP);
    SumJob job = {
        from,   to,
        axis,   divisor,
        strips, split_items(axis.outer * strips, axis.length * min_size(axis.inner, STRIP))};
    cpu_run(lane, sum_task, &job, &job.split);
}
