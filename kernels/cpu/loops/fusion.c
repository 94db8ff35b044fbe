#include "kernels/cpu/fusion.h"
#include "kernels/cpu/formula_loop.h"
#include "kernels/cpu/loops/block.h"

#include <string.h>

typedef struct {
    const FusionCall *call;
    const Tiling *tiling;
    int target;
    // By instruction: a formula's parameters, and the output that may take its elements directly.
    LoopParameters parameters[MAX_INSTRUCTIONS];
    real *stored_at[MAX_INSTRUCTIONS];
    double *parts[MAX_FUSION_OUTPUTS];
    atomic_bool is_taken[MAX_TASKS]; // by workspace
} FusionJob;

typedef struct {
    const FusionJob *job;
    const Fusion *fusion;
    size_t task;
    real *workspace;
    size_t row;
    size_t height;
    size_t column;
    size_t width;
    const real *values[MAX_INSTRUCTIONS];
} Tile;

// Where the tile's values of one extent lie among all of them.
typedef struct {
    size_t first;
    size_t count;
} Span;

static Span span_of(const Tile *tile, Extent extent) {
    if (extent == EXTENT_SCALAR) return (Span){0, tile->job->tiling->slot_elements};
    if (extent == EXTENT_ROW) return (Span){tile->row, tile->height};
    return (Span){tile->row * tile->fusion->columns + tile->column, tile->height * tile->width};
}

static real truth(bool is_true) {
    return is_true ? REAL(1) : REAL(0);
}

static void read_values(real *to, const void *data, Datatype datatype, Span span) {
    if (datatype != DATATYPE_BOOL) {
        block_read(to, data, datatype, span.first, span.count);
        return;
    }
    const uint8_t *flags = (const uint8_t *)data + span.first;
#pragma omp simd
    for (size_t i = 0; i < span.count; i++) to[i] = truth(flags[i]);
}

static void write_values(const real *from, void *data, Datatype datatype, Span span) {
    if (datatype != DATATYPE_BOOL) {
        block_write(from, data, datatype, span.first, span.count);
        return;
    }
    uint8_t *flags = (uint8_t *)data + span.first;
#pragma omp simd
    for (size_t i = 0; i < span.count; i++) flags[i] = from[i] != 0;
}

static void fill(real *to, real value, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = value;
}

// Reads `length` elements over and over, from element `span.first` of that endless run.
static void read_repeating(real *to, const void *data, const FusionInput *input, Span span) {
    const size_t length = input->access.length;
    const size_t start = span.first % length;
    const size_t head = min_size(span.count, length - start);
    const size_t period = min_size(span.count, length);
    read_values(to, data, input->datatype, (Span){start, head});
    read_values(to + head, data, input->datatype, (Span){0, period - head});
    for (size_t done = period; done < span.count; done *= 2)
        memcpy(to + done, to, min_size(done, span.count - done) * sizeof *to);
}

static const real *load(const Tile *tile, const Instruction *instruction, Span span, real *to) {
    const FusionInput *input = &tile->fusion->inputs[instruction->operation.variant];
    const void *data = tile->job->call->inputs[instruction->operation.variant];
    const AccessPattern access = input->access;
    if (instruction->extent == EXTENT_ROW && access.inner > tile->fusion->columns) {
        for (size_t i = 0; i < span.count; i++)
            read_values(
                to + i, data, input->datatype,
                (Span){(span.first + i) * tile->fusion->columns / access.inner % access.length, 1});
        return to;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): nothing empty is fused
    const size_t start = span.first < access.length ? span.first : span.first % access.length;
    if (start + span.count <= access.length && usable_in_place(input->datatype, span.count))
        return (const real *)data + start;
    read_repeating(to, data, input, span);
    return to;
}

static const real *spread(const Tile *tile, const real *of_rows, real *to) {
    for (size_t row = 0; row < tile->height; row++)
        fill(to + row * tile->width, of_rows[row], tile->width);
    return to;
}

static void round_to(real *to, const real *from, Datatype datatype, size_t count) {
    uint16_t halves[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK) {
        block_write(from + done, halves, datatype, 0, min_size(BLOCK, count - done));
        block_read(to + done, halves, datatype, 0, min_size(BLOCK, count - done));
    }
}

static void compare(real *to, const real *a, const real *b, unsigned accepted, size_t count) {
    const real less = truth(accepted & ORDER_LESS);
    const real equal = truth(accepted & ORDER_EQUAL);
    const real greater = truth(accepted & ORDER_GREATER);
    const real unordered = truth(accepted & ORDER_NONE);
    FOR_VECTORS(i, count) {
        const real otherwise = a[i] == b[i] ? equal : unordered;
        const real unless_less = a[i] > b[i] ? greater : otherwise;
        to[i] = a[i] < b[i] ? less : unless_less;
    }
}

static void combine(real *to, const real *a, const real *b, unsigned accepted, size_t count) {
    const real neither = truth(accepted & NEITHER_TRUE);
    const real one = truth(accepted & ONE_TRUE);
    const real both = truth(accepted & BOTH_TRUE);
    FOR_VECTORS(i, count) {
        const real with_a = b[i] != 0 ? both : one;
        const real without_a = b[i] != 0 ? one : neither;
        to[i] = a[i] != 0 ? with_a : without_a;
    }
}

static void choose(real *to, const real *const *in, size_t count) {
    const real *condition = in[0];
    const real *a = in[1];
    const real *b = in[2];
    FOR_VECTORS(i, count) {
        const real first = a[i];
        const real second = b[i];
        to[i] = condition[i] != 0 ? first : second;
    }
}

// The largest of the values times `sign`, times `sign` again.
static real extreme_of(const real *values, size_t count, real sign) {
    real best = -REAL(INFINITY);
    int has_nan = 0;
#pragma omp simd reduction(max : best) reduction(| : has_nan)
    for (size_t i = 0; i < count; i++) {
        const real value = sign * values[i];
        best = value > best ? value : best;
        has_nan |= isnan(value) != 0;
    }
    return has_nan ? REAL(NAN) : sign * best;
}

static void reduce_rows(const Tile *tile, const Operation *operation, const real *from, real *to) {
    const real sign = operation->kind == OPERATION_MINIMUM ? -1 : 1;
    for (size_t row = 0; row < tile->height; row++, from += tile->width)
        to[row] = operation->kind == OPERATION_SUM
                      ? (real)(block_sum(from, tile->width) / operation->number)
                      : extreme_of(from, tile->width, sign);
}

static void apply(const Tile *tile, size_t index, const real *const *in, real *to, size_t count) {
    const Operation *operation = &tile->fusion->instructions[index].operation;
    const bool is_scalar = tile->fusion->instructions[index].extent == EXTENT_SCALAR;
    void *outputs[MAX_MAP_OUTPUTS];
    for (unsigned k = 0; k < MAX_MAP_OUTPUTS; k++)
        outputs[k] = k == operation->variant ? to : tile->workspace;
    operation->formula->cpu[tile->job->target][PRECISION_OF(REAL_DATATYPE)](
        (const void *const *)in, outputs, &tile->job->parameters[index],
        is_scalar ? VECTOR : count);
    if (is_scalar) fill(to, to[0], count);
}

static const real *execute(const Tile *tile, size_t index) {
    const FusionJob *job = tile->job;
    const Instruction *instruction = &tile->fusion->instructions[index];
    const Operation *operation = &instruction->operation;
    const Span span = span_of(tile, instruction->extent);
    const size_t count = whole_vectors(span.count);
    real *to = job->stored_at[index] && count == span.count
                   ? job->stored_at[index] + span.first
                   : tile->workspace + job->tiling->slots[index] * job->tiling->slot_elements;
    const real *in[MAX_MAP_INPUTS] = {to, to, to, to, to};
    for (int k = 0; k < instruction->argument_count; k++)
        in[k] = tile->values[instruction->arguments[k]];
    switch (operation->kind) {
    case OPERATION_LOAD: return load(tile, instruction, span, to);
    case OPERATION_CONSTANT: fill(to, (real)operation->number, count); break;
    case OPERATION_COPY: return spread(tile, in[0], to);
    case OPERATION_ROUND: round_to(to, in[0], (Datatype)operation->variant, count); break;
    case OPERATION_FORMULA: apply(tile, index, in, to, count); break;
    case OPERATION_COMPARE: compare(to, in[0], in[1], operation->variant, count); break;
    case OPERATION_LOGIC: combine(to, in[0], in[1], operation->variant, count); break;
    case OPERATION_SELECT: choose(to, in, count); break;
    case OPERATION_SUM:
    case OPERATION_MAXIMUM:
    case OPERATION_MINIMUM: reduce_rows(tile, operation, in[0], to); break;
    }
    return to;
}

static void add_rows(const Tile *tile, const real *values, double *columns) {
    for (size_t row = 0; row < tile->height; row++, values += tile->width) {
#pragma omp simd
        for (size_t i = 0; i < tile->width; i++) columns[i] += (double)values[i];
    }
}

// A task has very many short rows, so a tile adds up its own first, to keep FP64's rounding small.
static void add_to_columns(const Tile *tile, const real *values, double *columns) {
    enum { LONGEST_SHORT_ROW = 64 };
    if (tile->width > LONGEST_SHORT_ROW) {
        add_rows(tile, values, columns);
        return;
    }
    double own[LONGEST_SHORT_ROW] = {0};
    add_rows(tile, values, own);
    for (size_t i = 0; i < tile->width; i++) columns[i] += own[i];
}

static void add_to_parts(const Tile *tile, const FusionOutput *output, const real *values,
                         double *parts) {
    const Tiling *tiling = tile->job->tiling;
    const Extent kept = access_extent(output->access);
    if (kept == EXTENT_SCALAR) {
        parts[tile->task] += block_sum(values, span_of(tile, output->extent).count);
        return;
    }
    const size_t sums = output->access.length;
    if (kept == EXTENT_ELEMENT) {
        add_to_columns(tile, values, parts + tile->task * sums + tile->column);
        return;
    }
    const size_t rows_each = fusion_rows(tile->fusion) / sums;
    for (size_t row = tile->row; row < tile->row + tile->height; row++, values += tile->width) {
        const size_t first = (row % sums * rows_each + row / sums) * tiling->across;
        parts[first + tile->column / tiling->width] = block_sum(values, tile->width);
    }
}

static void run_tile(Tile *tile, size_t number) {
    const Fusion *fusion = tile->fusion;
    const FusionJob *job = tile->job;
    const Tiling *tiling = job->tiling;
    tile->row = number / tiling->across * tiling->height;
    tile->column = number % tiling->across * tiling->width;
    tile->height = min_size(tiling->height, fusion_rows(fusion) - tile->row);
    tile->width = min_size(tiling->width, fusion->columns - tile->column);
    for (size_t i = 0; i < fusion->instruction_count; i++)
        if (fusion->instructions[i].extent != EXTENT_SCALAR) tile->values[i] = execute(tile, i);
    for (size_t i = 0; i < fusion->output_count; i++) {
        const FusionOutput *output = &fusion->outputs[i];
        const real *values = tile->values[output->source];
        if (output->extent == EXTENT_ELEMENT &&
            fusion->instructions[output->source].extent == EXTENT_ROW)
            values = spread(tile, values, tile->workspace);
        const Span span = span_of(tile, output->extent);
        void *data = job->call->outputs[i];
        if (output->is_sum)
            add_to_parts(tile, output, values, job->parts[i]);
        else if ((const char *)values !=
                 (char *)data + span.first * datatype_size(output->datatype))
            write_values(values, data, output->datatype, span);
    }
}

static void begin_task(Tile *tile) {
    const Fusion *fusion = tile->fusion;
    for (size_t i = 0; i < fusion->instruction_count; i++)
        if (fusion->instructions[i].extent == EXTENT_SCALAR) tile->values[i] = execute(tile, i);
    for (size_t i = 0; i < fusion->output_count; i++) {
        const AccessPattern access = fusion->outputs[i].access;
        if (fusion->outputs[i].is_sum && access_extent(access) != EXTENT_ROW)
            memset(tile->job->parts[i] + tile->task * access.length, 0,
                   access.length * sizeof(double));
    }
}

static void run_task(void *context, size_t task) {
    FusionJob *job = context;
    const Tiling *tiling = job->tiling;
    size_t own = 0;
    while (atomic_exchange(&job->is_taken[own], true)) own = (own + 1) % tiling->workspace_count;
    char *workspaces = (char *)job->call->scratch + tiling->first_workspace;
    Tile tile = {job, job->call->fusion, task,
                 (real *)(workspaces + own * tiling->workspace_bytes)};
    begin_task(&tile);
    for (size_t i = task_start(&tiling->split, task); i < task_end(&tiling->split, task); i++)
        run_tile(&tile, i);
    atomic_store(&job->is_taken[own], false);
}

void PASS_NAME(cpu_fusion_loop)(Lane *lane, const FusionCall *call, const Tiling *tiling) {
    const Fusion *fusion = call->fusion;
    FusionJob job = {call, tiling, cpu_of(lane)->target};
    for (size_t i = 0; i < fusion->instruction_count; i++) {
        const double *parameters = fusion->instructions[i].operation.parameters;
        for (int k = 0; parameters && k < MAX_MAP_PARAMETERS; k++)
            job.parameters[i].values[k] = (real)parameters[k];
    }
    for (size_t i = 0; i < fusion->output_count; i++) {
        const FusionOutput *output = &fusion->outputs[i];
        if (output->is_sum)
            job.parts[i] =
                (double *)((char *)call->scratch + fusion_parts_offset(fusion, i, tiling->parts));
        else if (output->datatype == REAL_DATATYPE &&
                 fusion->instructions[output->source].extent == output->extent)
            job.stored_at[output->source] = call->outputs[i];
    }
    cpu_run(lane, run_task, &job, &tiling->split);
}
