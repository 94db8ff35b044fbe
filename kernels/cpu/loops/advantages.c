// Walks back through time over a strip of environments. Where a strip holds whole steps, a block
// takes several, so that only the recurrence itself waits on the step after.
#include "kernels/cpu/loops/block.h"
#include "kernels/cpu/rows.h"
#include "kernels/math/scalar.h"

FORMULA void read_integer_flags(real *to, const void *data, Datatype datatype, size_t first,
                                size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = load_integer(data, datatype, first + i) != 0 ? 1 : 0;
}

static void read_wide_flags(real *to, const double *flags, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = flags[i] != 0 ? 1 : 0;
}

// Gives a value other than 0 for each flag that is set.
static void read_flags(real *to, const Tensor *flags, size_t first, size_t count) {
    const size_t size = datatype_size(flags->datatype);
    if (!tensor_is_present(flags))
        memset(to, 0, count * sizeof *to);
    else if (flags->datatype == DATATYPE_FP64)
        read_wide_flags(to, (const double *)flags->data + first, count);
    else if (datatype_is_float(flags->datatype))
        block_read(to, flags->data, flags->datatype, first, count);
    else if (size == 1)
        read_integer_flags(to, flags->data, DATATYPE_UINT8, first, count);
    else
        read_integer_flags(to, flags->data, flags->datatype, first, count);
}

// Takes `count` elements from `first`: whole steps of `width` environments. The carried advantages
// are doubles, as rounding would otherwise pile up over a long episode.
static void walk_block(const Advantages *job, size_t first, size_t count, size_t width,
                       double *restrict carried) {
    const Datatype datatype = job->rewards.datatype;
    Block blocks[3];
    const real *rewards = block_view(&blocks[0], job->rewards.data, datatype, first, count);
    const real *values = block_view(&blocks[1], job->values.data, datatype, first, count);
    const real *next_values = block_view(&blocks[2], job->next_values.data, datatype, first, count);
    real terminated[BLOCK];
    real truncated[BLOCK];
    read_flags(terminated, &job->terminated, first, count);
    read_flags(truncated, &job->truncated, first, count);

    real advantages[BLOCK];
    real returns[BLOCK];
    const double gamma = job->gamma;
    const double decay = job->gamma * job->lambda;
    for (size_t end = count; end > 0; end -= width) {
#pragma omp simd
        for (size_t k = 0; k < width; k++) {
            const size_t i = end - width + k;
            const real next_value = next_values[i];
            const real future = terminated[i] == 0 ? next_value : 0;
            const double target = (double)rewards[i] + gamma * (double)future;
            const double later = decay * carried[k];
            const double total = target + ((terminated[i] == 0) & (truncated[i] == 0) ? later : 0);
            carried[k] = total - (double)values[i];
            advantages[i] = (real)carried[k];
            returns[i] = (real)(carried[k] + (double)values[i]);
        }
    }
    block_write(advantages, job->advantages.data, datatype, first, count);
    block_write(returns, job->returns.data, datatype, first, count);
}

void PASS_NAME(cpu_advantage_columns)(const Advantages *advantages, size_t first, size_t end) {
    const Axis steps = axis_of(&advantages->rewards.shape, 0);
    for (size_t column = first; column < end; column += BLOCK) {
        const size_t width = min_size(BLOCK, end - column);
        const size_t steps_per_block = width == steps.inner ? BLOCK / width : 1;
        double carried[BLOCK] = {0};
        for (size_t step = steps.length; step > 0;) {
            const size_t taken = min_size(steps_per_block, step);
            step -= taken;
            walk_block(advantages, step * steps.inner + column, taken * width, width, carried);
        }
    }
}
