// Gives every value an address. What is small lives in the lane's workspace or staging, so that a
// small request allocates no device memory.
#include "daemon/engine/program.h"

#include <stdlib.h>

// Up to this size, a kernel writing to host memory beats a copy afterwards. That is for floats
// only: integer results may be counted with atomics, which are slow across the bus.
enum { LARGEST_DIRECT_RESULT = 16 << 10 };

typedef struct {
    char *start;
    size_t capacity;
    size_t alignment;
    size_t used;
} Arena;

typedef struct {
    Program *program;
    Arena device;
    Arena staging;
} Placer;

// NULL if it does not fit.
static char *arena_take(Arena *arena, size_t bytes) {
    const size_t taken = round_up(max_size(bytes, 1), arena->alignment);
    if (taken > arena->capacity - arena->used) return NULL;
    arena->used += taken;
    return arena->start + arena->used - taken;
}

static Status place_computed(Placer *placer, Value *value) {
    Tensor *tensor = &value->tensor;
    const size_t bytes = tensor_bytes(tensor);
    const bool is_direct =
        value->is_returned && datatype_is_float(tensor->datatype) && bytes <= LARGEST_DIRECT_RESULT;
    if (!value->is_stored && is_direct) tensor->data = arena_take(&placer->staging, bytes);
    value->in_staging = tensor->data != NULL;
    if (!value->is_stored && !tensor->data && bytes <= RETURNED_BYTES)
        tensor->data = arena_take(&placer->device, bytes);
    if (tensor->data) return STATUS_OK;
    TRY(status_about(buffer_create(placer->program->tenant, bytes, &value->buffer), "output",
                     value->name));
    tensor->data = value->buffer->data;
    return STATUS_OK;
}

static Status place_value(Placer *placer, Value *value) {
    Tensor *tensor = &value->tensor;
    if (value->buffer)
        tensor->data = value->buffer->data;
    else if (value->resident)
        tensor->data = value->resident->contents.buffer->data;
    else if (value->in_parcel)
        tensor->data = placer->device.start + value->parcel_offset;
    else if (value->region)
        tensor->data = value->region->data + value->input->shared.offset;
    else if (tensor_is_present(tensor))
        return place_computed(placer, value);
    return STATUS_OK;
}

// The buffer that will keep the value once the locks and the lane are gone, if there is one.
static Buffer *lasting_buffer(const Value *value) {
    if (value->buffer || !value->resident) return value->buffer;
    return value->resident->exported ? NULL : value->resident->contents.buffer;
}

static Status place_result(Placer *placer, Result *result) {
    const Value *value = result->value;
    const size_t bytes = tensor_bytes(&value->tensor);
    if (!value->in_staging) result->copy_to = arena_take(&placer->staging, bytes);
    result->bytes = value->in_staging ? value->tensor.data : result->copy_to;
    if (result->bytes) return STATUS_OK;
    result->buffer = buffer_retain(lasting_buffer(value));
    if (result->buffer) return STATUS_OK;
    TRY(buffer_create(placer->program->tenant, bytes, &result->buffer));
    result->copy_to = result->buffer->data;
    return STATUS_OK;
}

// Results are read after the lane has gone, so they point into a copy of its staging.
static Status place_results(Placer *placer) {
    Program *program = placer->program;
    Result *const end = program->results + program->result_count;
    for (Result *result = program->results; result < end; result++)
        if (tensor_is_present(&result->value->tensor)) TRY(place_result(placer, result));
    program->returned_bytes = placer->staging.used;
    program->returned = malloc(max_size(program->returned_bytes, 1));
    if (!program->returned) return fail_out_of_host_memory();
    for (Result *result = program->results; result < end; result++)
        if (result->bytes)
            result->bytes = program->returned + (result->bytes - placer->staging.start);
    return STATUS_OK;
}

// One lane runs its launches in turn, so they share their scratch.
static Status place_scratch(Placer *placer) {
    Program *program = placer->program;
    Update *sum = &program->training.sum.update;
    Update *step = &program->training.step.update;
    size_t bytes = max_size(update_scratch(sum), update_scratch(step));
    for (size_t i = 0; i < program->step_count; i++)
        bytes = max_size(bytes, program->steps[i].call.scratch_bytes);
    char *scratch = arena_take(&placer->device, bytes);
    if (!scratch) {
        TRY(buffer_create(program->tenant, bytes, &program->scratch));
        scratch = program->scratch->data;
    }
    sum->scratch = step->scratch = scratch;
    for (size_t i = 0; i < program->step_count; i++) program->steps[i].call.scratch = scratch;
    return STATUS_OK;
}

Status program_place(Program *program, Workspace workspace) {
    Placer placer = {program,
                     {workspace.memory, WORKSPACE_BYTES, DEVICE_ALIGNMENT},
                     {staged_results(workspace.lane), RETURNED_BYTES, PACKED_ALIGNMENT}};
    arena_take(&placer.device, program->parcel_bytes);
    Training *training = &program->training;
    if (training->optimizer)
        training->step.update.grad_norm = (double *)arena_take(&placer.staging, sizeof(double));
    for (size_t i = 0; i < program->value_count; i++)
        TRY(place_value(&placer, &program->values[i]));
    if (training->optimizer) training_bind(training);
    TRY(place_scratch(&placer));
    return place_results(&placer);
}
