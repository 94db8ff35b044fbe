// The CPU back end's own types. Its work is done by the time a call returns.
//
// The files in loops/ are compiled for each instruction set and precision. Work is cut into tasks
// by its size alone, so results do not depend on the number of threads.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/workers.h"

#include <stdatomic.h>

typedef struct {
    Backend base;
    Workers *workers;
    int target; // an index into CPU_TARGETS
} CpuBackend;

typedef struct {
    Lane base;
    _Atomic uint64_t fault;
    bool is_urgent;
    Status status; // of the interrupter, since the last finish()
} CpuLane;

enum {
    TASK_ELEMENTS = 1 << 16, // less is not worth waking a thread for
    MAX_TASKS = 512,
};

// `count` items, cut into tasks of `per_task`.
typedef struct {
    size_t count;
    size_t per_task;
    size_t tasks;
} Split;

// Tasks are whole multiples of `least` items.
static inline Split split_work(size_t count, size_t least, size_t max_tasks) {
    const size_t per_task = round_up(max_size(divide_up(count, max_tasks), 1), least);
    return (Split){count, per_task, divide_up(count, per_task)};
}

// For items that each hold `elements` elements.
static inline Split split_items(size_t count, size_t elements) {
    return split_work(count, divide_up(TASK_ELEMENTS, max_size(elements, 1)), MAX_TASKS);
}

static inline size_t task_start(const Split *split, size_t task) {
    return task * split->per_task;
}

static inline size_t task_end(const Split *split, size_t task) {
    return min_size(split->count, (task + 1) * split->per_task);
}

// A task of a sum by channel has a double for each channel, so there are few tasks if there are
// few elements to a channel.
static inline Split split_channel_sum(Axis channels) {
    const size_t per_channel = channels.outer * channels.inner;
    return split_work(per_channel * channels.length, TASK_ELEMENTS,
                      min_size(MAX_TASKS, per_channel / 64 + 1));
}

static inline const CpuBackend *cpu_of(const Lane *lane) {
    return (const CpuBackend *)lane->backend;
}

// The lane's interrupter is asked between tasks. Once it has stopped the work no task runs until
// finish(), so only a task may use what other tasks wrote as an index.
static inline void cpu_run_tasks(Lane *lane, Task *task, void *context, size_t count) {
    CpuLane *own = (CpuLane *)lane;
    const TaskSet set = {task, context, count, own->is_urgent, lane->interrupter};
    if (own->status == STATUS_OK) own->status = workers_run(cpu_of(lane)->workers, &set);
}

static inline void cpu_run(Lane *lane, Task *task, void *context, const Split *split) {
    cpu_run_tasks(lane, task, context, split->tasks);
}

void cpu_record_fault(Lane *lane, uint64_t word);
bool cpu_has_fault(Lane *lane);

typedef void MapLoop(Lane *lane, const Map *map);
// Updates the tensors of one precision, with gradients multiplied by `factor`.
typedef void UpdateLoop(Lane *lane, const Update *update, double factor);
// The largest magnitude among `count` elements of a float type; NaN if there is one.
typedef double LargestLoop(const void *data, Datatype datatype, size_t count);
// The sum of the squares of those elements, each multiplied by `scale` first.
typedef double SquaresLoop(const void *data, Datatype datatype, size_t count, double scale);
typedef void ConvertLoop(Lane *lane, const Tasks *tasks);

CPU_PASSES_DECLARE(ConvertLoop, cpu_convert);
CPU_PASSES_DECLARE(MapLoop, cpu_map);
CPU_PASSES_DECLARE(UpdateLoop, cpu_update);
CPU_PASSES_DECLARE(LargestLoop, cpu_largest);
CPU_PASSES_DECLARE(SquaresLoop, cpu_squares);

// The pass of `name` for the lane's instruction set and a datatype's precision.
#define CPU_PASS(type, name, lane, datatype)                                                       \
    (((type *const[CPU_TARGET_COUNT][PRECISION_COUNT])CPU_PASSES_TABLE(                            \
        name))[cpu_of(lane)->target][PRECISION_OF(datatype)])

void cpu_sum_axis(Lane *lane, const Tensor *from, Axis axis, const Tensor *to, double divisor);
void cpu_digitize(Lane *lane, const Digitize *digitize);
void cpu_tasks(Lane *lane, const Tasks *tasks);
void cpu_elementwise(Lane *lane, const Elementwise *work);
// For ELEMENT_COPY. False if it is no transposition, and so is not done.
bool cpu_transpose(Lane *lane, const Elementwise *work);
void cpu_lines(Lane *lane, const Lines *lines);
void cpu_draws(Lane *lane, const Draws *draws);
Status cpu_prepare_product(const Backend *backend, const Product *product, size_t *scratch_bytes);
const char *cpu_libraries(Backend *backend, bool loads);
void cpu_product(Lane *lane, const Product *product);
void cpu_update(Lane *lane, const Update *update);
Recording *cpu_record(Lane *lane, Work work);
void cpu_replay(Lane *lane, const Recording *recording);
void cpu_forget(Backend *backend, Recording *recording);

// The elements [start, end) of an update's chunk, in the tensor with index `tensor`.
typedef struct {
    size_t tensor;
    size_t start;
    size_t end;
} ChunkRange;

ChunkRange cpu_chunk_range(const Update *update, size_t chunk);
