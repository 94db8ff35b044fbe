// A definition is checked by decoding it as a request whose inputs have the declared shapes, with
// one length for all free dimensions. A second length then shows which outputs follow it.
#include "daemon/engine/stored.h"

#include "daemon/engine/program.h"
#include "daemon/store/changes.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LENGTHS = 32 };

typedef struct {
    StoredProgram *stored;
    Invocation invocation;
    InferRequest request;
    size_t free_dimensions;
    Program program;
} Trial;

static Status stand_in(Trial *trial, const RequestInput *declared, size_t length) {
    RequestInput *input = &trial->request.inputs[trial->request.input_count++];
    *input = (RequestInput){declared->name, SOURCE_BINARY, {declared->tensor.datatype, true}};
    for (int i = 0; i < declared->tensor.shape.rank; i++) {
        const size_t dimension = declared->tensor.shape.dims[i];
        trial->free_dimensions += dimension == FREE_DIMENSION;
        TRY(shape_append(&input->tensor.shape,
                         (int64_t)(dimension == FREE_DIMENSION ? length : dimension)));
    }
    input->binary_size = shape_bytes(&input->tensor.shape, input->tensor.datatype);
    return STATUS_OK;
}

static bool is_declared(const InferRequest *definition, const char *name) {
    for (size_t i = 0; i < definition->input_count; i++)
        if (definition->inputs[i].source == SOURCE_DECLARED &&
            strcmp(definition->inputs[i].name, name) == 0)
            return true;
    return false;
}

static Status decode(Trial *trial, size_t length) {
    const InferRequest *definition = &trial->stored->definition;
    program_close(&trial->program);
    trial->request.input_count = trial->free_dimensions = 0;
    for (const RequestInput *input = definition->inputs;
         input < definition->inputs + definition->input_count; input++) {
        if (input->source == SOURCE_DECLARED)
            TRY(stand_in(trial, input, length));
        else if (!is_declared(definition, input->name))
            trial->request.inputs[trial->request.input_count++] = *input;
    }
    return program_decode(&trial->program, &trial->invocation, &trial->request);
}

static Status check(Trial *trial, size_t length) {
    TRY(decode(trial, length));
    return program_check_ahead(&trial->program);
}

// A missing tensor is left for the check, which knows the step that names it.
static Status hold_tensors(const Trial *trial) {
    const Program *program = &trial->program;
    for (const Value *value = program->values; value < program->values + program->value_count;
         value++) {
        const Status status = value->resident
                                  ? stored_program_hold(trial->stored, value->resident->slot.name)
                                  : STATUS_OK;
        if (status != STATUS_NOT_FOUND) TRY(status);
    }
    return STATUS_OK;
}

// After two that suit most reshapes come the lengths that a free dimension may have to equal.
static size_t list_lengths(const Program *program, size_t lengths[MAX_LENGTHS]) {
    size_t count = 2;
    for (const Value *value = program->values; value < program->values + program->value_count;
         value++) {
        for (int i = 0; !value_is_computed(value) && i < value->tensor.shape.rank; i++) {
            size_t known = 0;
            while (known < count && lengths[known] != value->tensor.shape.dims[i]) known++;
            if (known == count && count < MAX_LENGTHS)
                lengths[count++] = value->tensor.shape.dims[i];
        }
    }
    return count;
}

static Status find_length(Trial *trial, size_t *length) {
    size_t lengths[MAX_LENGTHS] = {*length, 1 << 10};
    const Status status = check(trial, *length);
    if (status == STATUS_OK || trial->free_dimensions == 0) return status;
    if (status != STATUS_SHAPE_MISMATCH && status != STATUS_BAD_SHAPE) return status;
    const size_t count = list_lengths(&trial->program, lengths);
    for (size_t i = 1; i < count; i++) {
        *length = lengths[i];
        if (check(trial, *length) == STATUS_OK) return STATUS_OK;
    }
    *length = lengths[0];
    const Status again = check(trial, *length);
    if (again != STATUS_OK) status_prefix_message("with %zu for each -1: ", *length);
    return again;
}

static bool is_output(const Result *result) {
    return result->name && tensor_is_present(&result->value->tensor);
}

static Status list_outputs(const Program *program, json_t *outputs) {
    for (const Result *result = program->results; result < program->results + program->result_count;
         result++) {
        if (!is_output(result)) continue;
        const Tensor *tensor = &result->value->tensor;
        json_t *shape = json_array();
        bool is_whole = true;
        for (int i = 0; i < tensor->shape.rank; i++)
            is_whole &=
                json_array_append_new(shape, json_integer((json_int_t)tensor->shape.dims[i])) == 0;
        json_t *output = json_pack("{ss ss so}", "name", result->name, "datatype",
                                   datatype_name(tensor->datatype), "shape", shape);
        if (json_array_append_new(outputs, output) != 0 || !is_whole)
            return fail_out_of_host_memory();
    }
    return outputs ? STATUS_OK : fail_out_of_host_memory();
}

static void mark_free_dimensions(const Program *program, json_t *outputs) {
    for (size_t i = 0, listed = 0; i < program->result_count; i++) {
        if (!is_output(&program->results[i])) continue;
        const Shape *other = &program->results[i].value->tensor.shape;
        const json_t *shape = json_object_get(json_array_get(outputs, listed++), "shape");
        for (size_t d = 0; d < json_array_size(shape); d++)
            if (json_integer_value(json_array_get(shape, d)) != (json_int_t)other->dims[d])
                json_integer_set(json_array_get(shape, d), -1);
    }
}

static void mark_all_free(json_t *outputs) {
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *shape = json_object_get(json_array_get(outputs, i), "shape");
        for (size_t d = 0; d < json_array_size(shape); d++)
            json_integer_set(json_array_get(shape, d), -1);
    }
}

static Status examine(Trial *trial) {
    StoredProgram *stored = trial->stored;
    const Program *program = &trial->program;
    size_t length = 840;
    TRY(decode(trial, 1));
    if (program->loss)
        TRY(program_about_step(program, training_check_options(&program->training),
                               program->minimize_step));
    TRY(hold_tensors(trial));
    TRY(find_length(trial, &length));
    stored->outputs = json_array();
    TRY(list_outputs(program, stored->outputs));
    if (trial->free_dimensions == 0) return STATUS_OK;
    // If no other length fits, some dimension is not free after all, but the rest may be.
    const bool has_one_way = trial->free_dimensions == 1 && length > 1;
    const Status other = check(trial, 2 * length);
    if (other == STATUS_OK)
        mark_free_dimensions(program, stored->outputs);
    else if (!has_one_way)
        mark_all_free(stored->outputs);
    return other == STATUS_OUT_OF_MEMORY ? other : STATUS_OK;
}

static Status try_out(StoredProgram *stored, const Models *models) {
    Trial trial = {stored, {stored->tenant, models}, stored->definition};
    trial.request.inputs = calloc(stored->definition.input_count + 1, sizeof *trial.request.inputs);
    const Status status = trial.request.inputs ? examine(&trial) : fail_out_of_host_memory();
    program_close(&trial.program);
    free(trial.request.inputs);
    return status;
}

// One that was stored before a built-in took its name stays the tenant's to replace or delete.
static Status check_name(Tenant *tenant, const Models *models, const char *name) {
    StoredProgram *present = stored_program_find(tenant, name);
    const bool is_free = present || (!models_look_up(models, name) && strcmp(name, "stats") != 0);
    stored_program_release(present);
    return is_free ? STATUS_OK : fail(STATUS_CONFLICT, "\"%s\" is a built-in name", name);
}

static Status swap(Tenant *tenant, const char *name, StoredProgram **program) {
    TRY(change_begin());
    return change_end(stored_program_swap(tenant, name, program));
}

Status stored_put(Tenant *tenant, const Models *models, const char *name, const Text *text,
                  StoredProgram **stored) {
    TRY(check_name(tenant, models, name));
    if (text->size > MAX_DEFINITION_BYTES)
        return fail(STATUS_TOO_LARGE, "a stored program's JSON is over the limit of %d MiB",
                    MAX_DEFINITION_BYTES >> 20);
    StoredProgram *program = NULL;
    Status status = stored_program_create(tenant, text->data, text->size, &program);
    if (status == STATUS_OK) status = try_out(program, models);
    if (status == STATUS_OK) {
        *stored = stored_program_retain(program);
        status = swap(tenant, name, &program);
        if (status != STATUS_OK) stored_program_release(*stored);
    }
    stored_program_discard(program);
    return status;
}

Status stored_delete(Tenant *tenant, const Models *models, const char *name) {
    TRY(check_name(tenant, models, name));
    StoredProgram *program = NULL;
    const Status status = swap(tenant, name, &program);
    stored_program_discard(program);
    return status;
}
