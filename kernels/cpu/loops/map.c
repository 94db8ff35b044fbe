// Feeds a formula's loop with blocks: gathers and converts inputs, scatters outputs, and sums.
#include "kernels/cpu/loops/block.h"
#include "kernels/ops/scalar.h"

#include <string.h>

typedef struct {
    const Map *map;
    CpuFormula *loop;
    real parameters[MAX_MAP_PARAMETERS];
    Split split;
    size_t channel_count; // 1 for a plain sum
    double *sums;         // [task][channel]
} MapJob;

// How many of `count` elements from `first` lie along the last dimension, and so one stride apart.
static size_t run_length(const Shape *shape, size_t first, size_t count) {
    if (shape->rank == 1) return count;
    const size_t length = shape->dims[shape->rank - 1];
    return min_size(count, length - first % length);
}

static bool is_dense(const Operand *operand, const Shape *shape) {
    size_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; stride *= shape->dims[i--])
        if (operand->strides[i] != stride) return false;
    return true;
}

static bool is_contiguous(const Operand *operand, const Shape *shape, size_t first, size_t count) {
    return is_dense(operand, shape) ||
           (operand->strides[shape->rank - 1] == 1 && run_length(shape, first, count) == count);
}

static void fill_values(real *values, size_t count, real value) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) values[i] = value;
}

static const real *gather(Block *block, const Operand *operand, const Shape *shape, size_t first,
                          size_t count) {
    if (is_contiguous(operand, shape, first, count))
        return block_view(block, operand->data, operand->datatype,
                          operand_offset(operand, shape, first), count);
    const size_t stride = operand->strides[shape->rank - 1];
    for (size_t done = 0, run = 0; done < count; done += run) {
        const size_t offset = operand_offset(operand, shape, first + done);
        run = stride > 1 ? 1 : run_length(shape, first + done, count - done);
        if (stride == 1)
            block_read(block->values + done, operand->data, operand->datatype, offset, run);
        else
            fill_values(block->values + done, run,
                        (real)load_double(operand->data, operand->datatype, offset));
    }
    block_pad(block, count);
    return block->values;
}

static real *target(Block *block, const Operand *operand, const Shape *shape, size_t first,
                    size_t count) {
    if (!operand->data || !is_contiguous(operand, shape, first, count)) return block->values;
    return block_target(block, operand->data, operand->datatype,
                        operand_offset(operand, shape, first), count);
}

static void scatter(const Block *block, const Operand *operand, const Shape *shape, size_t first,
                    size_t count) {
    const bool contiguous = is_contiguous(operand, shape, first, count);
    const bool strided = operand->strides[shape->rank - 1] != 1;
    for (size_t done = 0, run = count; done < count; done += run) {
        if (!contiguous) run = strided ? 1 : run_length(shape, first + done, count - done);
        block_write(block->values + done, operand->data, operand->datatype,
                    operand_offset(operand, shape, first + done), run);
    }
}

static void add_to_channels(double *sums, Axis channels, const real *values, size_t first,
                            size_t count) {
    size_t channel = first / channels.inner % channels.length;
    for (size_t done = 0, run = 0; done < count; done += run) {
        if (channels.inner == 1) {
            run = min_size(count - done, channels.length - channel);
#pragma omp simd
            for (size_t i = 0; i < run; i++) sums[channel + i] += (double)values[done + i];
            channel = 0;
        } else {
            run = min_size(count - done, channels.inner - (first + done) % channels.inner);
            sums[channel] += block_sum(values + done, run);
            channel = channel + 1 == channels.length ? 0 : channel + 1;
        }
    }
}

static void map_task(void *context, size_t task) {
    const MapJob *job = context;
    const Map *map = job->map;
    const Formula *formula = map->formula;
    Block input_blocks[MAX_MAP_INPUTS];
    Block output_blocks[MAX_MAP_OUTPUTS];
    const void *inputs[MAX_MAP_INPUTS];
    void *outputs[MAX_MAP_OUTPUTS] = {0};
    for (int k = 0; k < formula->input_count; k++) {
        inputs[k] = input_blocks[k].values;
        if (!map->inputs[k].data)
            fill_values(input_blocks[k].values, BLOCK, (real)map->inputs[k].constant);
    }
    double sum = 0;
    double *sums = job->sums + task * job->channel_count;
    memset(sums, 0, job->channel_count * sizeof *sums);

    const size_t end = task_end(&job->split, task);
    for (size_t first = task_start(&job->split, task); first < end; first += BLOCK) {
        const size_t count = min_size(BLOCK, end - first);
        for (int k = 0; k < formula->input_count; k++)
            if (map->inputs[k].data)
                inputs[k] = gather(&input_blocks[k], &map->inputs[k], &map->shape, first, count);
        for (int k = 0; k < formula->output_count; k++)
            outputs[k] = target(&output_blocks[k], &map->outputs[k], &map->shape, first, count);
        job->loop(inputs, outputs, job->parameters, whole_vectors(count));
        for (int k = 0; k < formula->output_count; k++)
            if (map->outputs[k].data && outputs[k] == output_blocks[k].values)
                scatter(&output_blocks[k], &map->outputs[k], &map->shape, first, count);
        if (job->channel_count > 1)
            add_to_channels(sums, map->channels, outputs[0], first, count);
        else if (map->sum.data)
            sum += block_sum(outputs[0], count);
    }
    if (job->channel_count == 1) *sums = sum;
}

void PASS_NAME(cpu_map)(Lane *lane, const Map *map) {
    double task_sums[MAX_TASKS];
    MapJob job = {.map = map,
                  .loop = map->formula->cpu[cpu_of(lane)->target][PRECISION_OF(REAL_DATATYPE)],
                  .split = split_items(shape_count(&map->shape), 1),
                  .channel_count = 1,
                  .sums = task_sums};
    for (int i = 0; i < MAX_MAP_PARAMETERS; i++) job.parameters[i] = (real)map->parameters[i];
    if (map->formula->loop == LOOP_CHANNEL_SUM && map->sum.data) {
        job.split = split_channel_sum(map->channels);
        job.channel_count = map->channels.length;
        job.sums = map->scratch;
    }
    cpu_run(lane, map_task, &job, &job.split);
    if (!map->sum.data) return;
    const Tensor sums = {.data = job.sums, .datatype = DATATYPE_FP64};
    cpu_sum_axis(lane, &sums, (Axis){1, job.split.tasks, job.channel_count}, &map->sum,
                 map->sum_divisor);
}
