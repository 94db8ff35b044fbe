// Gives every value an address. Intermediates share one arena, in which each keeps its place only
// until its last use. What is small lives in the lane's workspace or staging, so that a small
// request allocates no device memory.
#include "daemon/engine/heap.h"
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
} Area;

typedef struct {
    Program *program;
    Area device;
    Area staging;
    Heap heap;
    char *arena;
} Placer;

// NULL if it does not fit.
static char *area_take(Area *area, size_t bytes) {
    const size_t taken = round_up(max_size(bytes, 1), area->alignment);
    if (taken > area->capacity - area->used) return NULL;
    area->used += taken;
    return area->start + area->used - taken;
}

static void note_last_uses(Program *program) {
    for (size_t position = 0; position < program->step_count; position++)
        for (int i = 0; i < STEP_TENSORS; i++)
            if (program->steps[position].values[i])
                program->steps[position].values[i]->last_use = position;
    for (size_t i = 0; i < program->result_count; i++)
        program->results[i].value->last_use = SIZE_MAX;
    for (size_t i = 0; i < program->training.gradient_count; i++)
        program->training.gradients[i].value->last_use = SIZE_MAX;
}

static Status place_computed(Placer *placer, Value *value) {
    Tensor *tensor = &value->tensor;
    const size_t bytes = tensor_bytes(tensor);
    // A later kernel would have to cross the bus for it.
    const bool is_reread = value->is_read && value != placer->program->loss;
    const bool is_direct = value->is_returned && !value->is_stored && !is_reread &&
                           datatype_is_float(tensor->datatype) && bytes <= LARGEST_DIRECT_RESULT;
    tensor->data = is_direct ? area_take(&placer->staging, bytes) : NULL;
    value->in_staging = tensor->data != NULL;
    value->in_arena =
        !value->in_staging && !value->is_stored && (!value->is_returned || bytes <= RETURNED_BYTES);
    if (value->in_arena) value->arena_offset = heap_take(&placer->heap, bytes);
    if (value->in_arena || value->in_staging) return STATUS_OK;
    return status_about(buffer_create(placer->program->tenant, bytes, &value->buffer), "output",
                        value->name);
}

static Status place_step(Placer *placer, Step *step, size_t position) {
    for (int i = STEP_TENSORS / 2; i < STEP_TENSORS; i++)
        if (step->values[i] && tensor_is_present(&step->values[i]->tensor))
            TRY(place_computed(placer, step->values[i]));
    step->scratch_offset = heap_take(&placer->heap, step->call.scratch_bytes);
    TRY(heap_give(&placer->heap, step->scratch_offset, step->call.scratch_bytes));
    for (int i = 0; i < STEP_TENSORS; i++) {
        Value *value = step->values[i];
        if (!value || !value->in_arena || value->last_use != position) continue;
        value->last_use = SIZE_MAX; // the step may read it twice
        TRY(heap_give(&placer->heap, value->arena_offset, tensor_bytes(&value->tensor)));
    }
    return STATUS_OK;
}

// From the workspace if it fits, and otherwise in a buffer that later runs can use again.
static Status provide(Placer *placer, size_t bytes, Buffer **buffer, char **memory) {
    *memory = area_take(&placer->device, bytes);
    if (*memory) return STATUS_OK;
    if (!*buffer || (*buffer)->bytes < bytes) {
        buffer_release(*buffer);
        *buffer = NULL;
        TRY(buffer_create(placer->program->tenant, bytes, buffer));
    }
    *memory = (*buffer)->data;
    return STATUS_OK;
}

static void *address_of(const Placer *placer, const Value *value) {
    if (value->buffer) return value->buffer->data;
    if (value->resident) return value->resident->contents.buffer->data;
    if (value->in_parcel) return placer->device.start + value->parcel_offset;
    if (value->region) return value->region->data + value->input->shared.offset;
    return value->in_arena ? placer->arena + value->arena_offset : value->tensor.data;
}

static Status place_steps(Placer *placer) {
    Program *program = placer->program;
    note_last_uses(program);
    for (size_t i = 0; i < program->step_count; i++) TRY(place_step(placer, &program->steps[i], i));
    TRY(provide(placer, placer->heap.peak, &program->arena, &placer->arena));
    for (Value *value = program->values; value < program->values + program->value_count; value++)
        value->tensor.data = address_of(placer, value);
    for (Step *step = program->steps; step < program->steps + program->step_count; step++) {
        step->call.scratch = placer->arena + step->scratch_offset;
        for (int i = 0; i < STEP_TENSORS; i++)
            if (step->values[i]) step_tensor(step, i)->data = step->values[i]->tensor.data;
    }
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
    if (!value->in_staging) result->copy_to = area_take(&placer->staging, bytes);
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

// One lane runs its launches in turn, so the two share their scratch.
static Status place_update(Placer *placer) {
    Program *program = placer->program;
    Update *sum = &program->training.sum.update;
    Update *step = &program->training.step.update;
    char *scratch = NULL;
    training_bind(&program->training);
    TRY(provide(placer, max_size(update_scratch(sum), update_scratch(step)),
                &program->update_scratch, &scratch));
    sum->scratch = step->scratch = scratch;
    return STATUS_OK;
}

Status program_place(Program *program, Workspace workspace) {
    Placer placer = {program,
                     {workspace.memory, WORKSPACE_BYTES, DEVICE_ALIGNMENT},
                     {staged_results(workspace.lane), RETURNED_BYTES, PACKED_ALIGNMENT}};
    area_take(&placer.device, program->parcel_bytes);
    Training *training = &program->training;
    if (training->optimizer)
        training->step.update.grad_norm = (double *)area_take(&placer.staging, sizeof(double));
    const Status status = place_steps(&placer);
    heap_free(&placer.heap);
    TRY(status);
    if (training->optimizer) TRY(place_update(&placer));
    return place_results(&placer);
}

void program_unplace(Program *program) {
    for (Value *value = program->values; value < program->values + program->value_count; value++) {
        if (value->input) continue;
        buffer_release(value->buffer);
        value->buffer = NULL;
        value->in_arena = value->in_staging = false;
    }
    for (Result *result = program->results; result < program->results + program->result_count;
         result++) {
        buffer_release(result->buffer);
        result->buffer = NULL;
        result->bytes = result->copy_to = NULL;
    }
    for (Store *store = program->stores; store < program->stores + program->store_count; store++) {
        buffer_release(store->contents.buffer);
        store->contents.buffer = NULL;
    }
    free(program->returned);
    program->returned = NULL;
}
