#include "kernels/cpu/loops/block.h"
#include "kernels/math/scalar.h"
#include "kernels/math/update_formula.h"

typedef struct {
    const Update *update;
    double factor;
    Split split;
} UpdateJob;

typedef struct {
    real *parameter;
    const real *gradient;
    real *state[STATE_COUNT];
} Arrays;

// Inlined with a constant method, so that it touches only the state that the method uses.
FORMULA void train_element(UpdateMethod method, const Arrays *arrays, const real *rule, size_t i) {
    const bool has_average = method != METHOD_SGD;
    const bool has_maximum = method == METHOD_AMSGRAD;
    const bool has_square = has_maximum || method == METHOD_ADAM;
    const Trained before = {arrays->parameter[i], has_average ? arrays->state[STATE_AVERAGE][i] : 0,
                            has_square ? arrays->state[STATE_SQUARE_AVERAGE][i] : 0,
                            has_maximum ? arrays->state[STATE_MAX_SQUARE_AVERAGE][i] : 0};
    const Trained after = train(method, before, arrays->gradient[i], rule);
    arrays->parameter[i] = after.parameter;
    if (has_average) arrays->state[STATE_AVERAGE][i] = after.average;
    if (has_square) arrays->state[STATE_SQUARE_AVERAGE][i] = after.square_average;
    if (has_maximum) arrays->state[STATE_MAX_SQUARE_AVERAGE][i] = after.max_square_average;
}

FORMULA void train_vectors(UpdateMethod method, Arrays arrays, const UpdateRule *rule,
                           size_t count) {
    real coefficients[RULE_SIZE];
    for (int k = 0; k < RULE_SIZE; k++) coefficients[k] = (real)rule->coefficients[k];
    FOR_VECTORS(i, count) train_element(method, &arrays, coefficients, i);
}

static void train_block(Arrays arrays, const UpdateRule *rule, size_t count) {
    switch (rule->method) {
    case METHOD_ADAM: train_vectors(METHOD_ADAM, arrays, rule, count); break;
    case METHOD_AMSGRAD: train_vectors(METHOD_AMSGRAD, arrays, rule, count); break;
    case METHOD_SGD: train_vectors(METHOD_SGD, arrays, rule, count); break;
    case METHOD_MOMENTUM: train_vectors(METHOD_MOMENTUM, arrays, rule, count); break;
    case METHOD_NESTEROV: train_vectors(METHOD_NESTEROV, arrays, rule, count); break;
    }
}

// Scaled in double, since neither the factor nor an FP64 gradient need fit a float.
static const real *scaled_gradient(Block *block, const UpdateTensor *tensor, double factor,
                                   size_t first, size_t count) {
    const Datatype datatype = tensor->gradient_datatype;
    if (factor == 1) return block_view(block, tensor->gradient, datatype, first, count);
    real *scaled = block->values;
    if (datatype == DATATYPE_FP64) {
        const double *gradient = (const double *)tensor->gradient + first;
        for (size_t i = 0; i < count; i++) scaled[i] = (real)(gradient[i] * factor);
        block_pad(block, count);
    } else {
        const real *gradient = block_view(block, tensor->gradient, datatype, first, count);
        FOR_VECTORS(i, whole_vectors(count)) scaled[i] = (real)((double)gradient[i] * factor);
    }
    return scaled;
}

// Where the master no longer rounds to the parameter, someone has overwritten the parameter.
static void reload_master(real *master, const UpdateTensor *tensor, size_t first, size_t count) {
    Block stored;
    Block rounded;
    uint16_t halves[BLOCK];
    block_write(master, halves, tensor->datatype, 0, count);
    block_read(rounded.values, halves, tensor->datatype, 0, count);
    block_read(stored.values, tensor->parameter, tensor->datatype, first, count);
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        master[i] = rounded.values[i] == stored.values[i] ? master[i] : stored.values[i];
}

static void update_block(const UpdateJob *job, const UpdateTensor *tensor, size_t first,
                         size_t count) {
    Block gradient;
    Block parameter;
    Block state[STATE_COUNT];
    Arrays arrays = {.gradient = scaled_gradient(&gradient, tensor, job->factor, first, count)};
    for (int k = 0; k < STATE_COUNT; k++)
        if (tensor->state[k])
            arrays.state[k] = block_view(&state[k], tensor->state[k], REAL_DATATYPE, first, count);
    arrays.parameter = arrays.state[STATE_MASTER];
    if (arrays.parameter)
        reload_master(arrays.parameter, tensor, first, count);
    else
        arrays.parameter = block_view(&parameter, tensor->parameter, REAL_DATATYPE, first, count);

    train_block(arrays, &job->update->rules[tensor->rule], whole_vectors(count));

    for (int k = 0; k < STATE_COUNT; k++)
        if (tensor->state[k])
            block_commit(&state[k], tensor->state[k], REAL_DATATYPE, first, count);
    if (!usable_in_place(tensor->datatype, count))
        block_write(arrays.parameter, tensor->parameter, tensor->datatype, first, count);
}

static void update_task(void *context, size_t task) {
    const UpdateJob *job = context;
    for (size_t chunk = task_start(&job->split, task); chunk < task_end(&job->split, task);
         chunk++) {
        const ChunkRange range = cpu_chunk_range(job->update, chunk);
        const UpdateTensor *tensor = &job->update->tensors[range.tensor];
        if (datatype_computed(tensor->datatype) != REAL_DATATYPE) continue;
        for (size_t first = range.start; first < range.end; first += BLOCK)
            update_block(job, tensor, first, min_size(BLOCK, range.end - first));
    }
}

void PASS_NAME(cpu_update)(Lane *lane, const Update *update, double factor) {
    UpdateJob job = {update, factor, split_items(update->chunk_count, UPDATE_CHUNK)};
    cpu_run(lane, update_task, &job, &job.split);
}

double PASS_NAME(cpu_largest)(const void *data, Datatype datatype, size_t count) {
    real largest = 0;
    int has_nan = 0;
    for (size_t first = 0; first < count; first += BLOCK) {
        Block block;
        const size_t length = min_size(BLOCK, count - first);
        const real *values = block_view(&block, data, datatype, first, length);
#pragma omp simd reduction(max : largest) reduction(| : has_nan)
        for (size_t i = 0; i < length; i++) {
            largest = at_least(largest, real_abs(values[i]));
            has_nan |= isnan(values[i]);
        }
    }
    return has_nan ? (double)NAN : (double)largest;
}

double PASS_NAME(cpu_squares)(const void *data, Datatype datatype, size_t count, double scale) {
    double sum = 0;
    for (size_t first = 0; first < count; first += BLOCK) {
        Block block;
        const size_t length = min_size(BLOCK, count - first);
        const real *values = block_view(&block, data, datatype, first, length);
#pragma omp simd simdlen(VECTOR) reduction(+ : sum)
        for (size_t i = 0; i < length; i++)
            sum += ((double)values[i] * scale) * ((double)values[i] * scale);
    }
    return sum;
}
