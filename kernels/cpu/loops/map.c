// Feeds a formula's loop with blocks, and sums its first output.
#include "kernels/cpu/formula_loop.h"
#include "kernels/cpu/loops/stream.h"

#include <string.h>

typedef struct {
    const Map *map;
    CpuFormula *loop;
    LoopParameters parameters;
    bool direct; // the loop can take its operands where they lie
    Split split;
    size_t channel_count; // 1 for a plain sum
    double *sums;         // [task][channel]
} MapJob;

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

typedef struct {
    Stream inputs[MAX_MAP_INPUTS];
    Stream outputs[MAX_MAP_OUTPUTS];
} Streams;

// Returns the values of output 0.
static const real *map_block(const MapJob *job, Streams *streams, size_t first, size_t count) {
    const Formula *formula = job->map->formula;
    const void *inputs[MAX_MAP_INPUTS];
    void *outputs[MAX_MAP_OUTPUTS] = {0};
    for (int k = 0; k < formula->input_count; k++)
        inputs[k] = stream_gather(&streams->inputs[k], first, count);
    for (int k = 0; k < formula->output_count; k++)
        outputs[k] = stream_target(&streams->outputs[k], first, count);
    job->loop(inputs, outputs, &job->parameters, whole_vectors(count));
    for (int k = 0; k < formula->output_count; k++) {
        const Stream *output = &streams->outputs[k];
        if (output->operand->data && outputs[k] == output->block.values)
            stream_scatter(output, first, count);
    }
    return outputs[0];
}

static size_t last_stride(const Map *map, const Operand *operand) {
    return operand->strides[map->shape.rank - 1];
}

static bool has_own_type(const Map *map, const Operand *operand) {
    return operand->data && operand->datatype == map->datatype;
}

static bool is_direct(const Map *map) {
    const Formula *formula = map->formula;
    const bool can_pair = map->datatype == DATATYPE_BF16 && HAS_PAIRED_LOOP(formula->loop);
    bool direct = !map->sum.data && (can_pair || map->datatype == REAL_DATATYPE);
    for (int k = 0; k < formula->input_count; k++)
        direct &= has_own_type(map, &map->inputs[k]) && last_stride(map, &map->inputs[k]) <= 1;
    for (int k = 0; k < formula->output_count; k++)
        direct &= has_own_type(map, &map->outputs[k]) && last_stride(map, &map->outputs[k]) == 1;
    return direct;
}

static void *address_of(const Operand *operand, const Shape *shape, size_t index) {
    return (char *)operand->data +
           operand_offset(operand, shape, index) * datatype_size(operand->datatype);
}

// Fills that many lanes of the block with the element, unconverted.
static const void *spread(Block *block, const void *element, size_t size, size_t lanes) {
    real lane = 0;
    for (size_t at = 0; at < sizeof lane; at += size) memcpy((char *)&lane + at, element, size);
    FOR_VECTORS(i, lanes) block->values[i] = lane;
    return block->values;
}

// Takes the whole vectors from `first` along the last dimension, and returns how many elements.
static size_t map_directly(const MapJob *job, size_t first, size_t end) {
    const Map *map = job->map;
    const size_t length = map->shape.dims[map->shape.rank - 1];
    LoopParameters parameters = job->parameters;
    parameters.paired = map->datatype == DATATYPE_BF16;
    const size_t per_lane = parameters.paired ? 2 : 1;
    const size_t lanes =
        min_size(end - first, length - first % length) / per_lane / VECTOR * VECTOR;
    const Formula *formula = map->formula;
    const void *inputs[MAX_MAP_INPUTS];
    void *outputs[MAX_MAP_OUTPUTS];
    Block repeated[MAX_MAP_INPUTS];
    size_t piece = lanes;
    for (int k = 0; k < formula->input_count; k++) {
        inputs[k] = address_of(&map->inputs[k], &map->shape, first);
        if (last_stride(map, &map->inputs[k]) == 1) continue;
        piece = min_size(lanes, BLOCK);
        inputs[k] = spread(&repeated[k], inputs[k], sizeof(real) / per_lane, piece);
    }
    for (int k = 0; k < formula->output_count; k++)
        outputs[k] = address_of(&map->outputs[k], &map->shape, first);
    for (size_t done = 0; done < lanes; done += piece) {
        piece = min_size(piece, lanes - done);
        job->loop(inputs, outputs, &parameters, piece);
        for (int k = 0; k < formula->input_count; k++)
            inputs[k] =
                (const char *)inputs[k] + piece * sizeof(real) * last_stride(map, &map->inputs[k]);
        for (int k = 0; k < formula->output_count; k++)
            outputs[k] = (char *)outputs[k] + piece * sizeof(real);
    }
    return lanes * per_lane;
}

static void map_task(void *context, size_t task) {
    const MapJob *job = context;
    const Map *map = job->map;
    Streams streams;
    for (int k = 0; k < MAX_MAP_INPUTS; k++)
        stream_open(&streams.inputs[k], &map->inputs[k], &map->shape);
    for (int k = 0; k < MAX_MAP_OUTPUTS; k++)
        stream_open(&streams.outputs[k], &map->outputs[k], &map->shape);
    double sum = 0;
    double *sums = job->sums + task * job->channel_count;
    memset(sums, 0, job->channel_count * sizeof *sums);

    const size_t end = task_end(&job->split, task);
    for (size_t first = task_start(&job->split, task), count = 0; first < end; first += count) {
        count = job->direct ? map_directly(job, first, end) : 0;
        if (count > 0) continue;
        count = min_size(BLOCK, end - first);
        const real *terms = map_block(job, &streams, first, count);
        if (job->channel_count > 1)
            add_to_channels(sums, map->channels, terms, first, count);
        else if (map->sum.data)
            sum += block_sum(terms, count);
    }
    if (job->channel_count == 1) *sums = sum;
}

void PASS_NAME(cpu_map)(Lane *lane, const Map *map) {
    double task_sums[MAX_TASKS];
    MapJob job = {.map = map,
                  .loop = map->formula->cpu[cpu_of(lane)->target][PRECISION_OF(REAL_DATATYPE)],
                  .direct = is_direct(map),
                  .split = split_items(shape_count(&map->shape), 1),
                  .channel_count = 1,
                  .sums = task_sums};
    for (int i = 0; i < MAX_MAP_PARAMETERS; i++)
        job.parameters.values[i] = (real)map->parameters[i];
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
