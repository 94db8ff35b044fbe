// Gives every value its type and shape, and refuses a program in which they do not fit.
#include "daemon/engine/program.h"

Status program_about_step(const Program *program, Status status, unsigned number) {
    if (status == STATUS_OK || program->invocation->model) return status;
    if (number < program->source->step_count)
        status_prefix_message("step %u (%.64s): ", number, program->source->steps[number].op);
    return status;
}

static Status fail_no_resident(const Program *program, const Value *value) {
    if (program->invocation->model)
        return status_about(resident_check_exists(value->resident), "input", value->name);
    const Status status =
        fail(STATUS_BAD_PROGRAM,
             "\"%s\" is no earlier step's output, no input and no resident tensor", value->name);
    return program_about_step(program, status, value->first_reader);
}

static Status describe_residents(Program *program) {
    const Training *training = &program->training;
    for (size_t i = 0; i < training->gradient_count; i++)
        TRY(training_check_parameter(training, training->gradients[i].parameter, "input"));
    for (size_t i = 0; training->optimizer && i < program->result_count; i++)
        if (program->results[i].value->resident)
            TRY(training_check_parameter(training, program->results[i].value, "output"));
    for (size_t i = 0; program->loss && i < program->store_count; i++)
        if (program->stores[i].target->optimizer == training->optimizer)
            return fail(STATUS_BAD_PROGRAM, "\"%s\" cannot be stored and trained at once",
                        program->stores[i].target->slot.name);
    for (Value *value = program->values; value < program->values + program->value_count; value++) {
        if (!value->resident) continue;
        if (!value->resident->slot.exists) return fail_no_resident(program, value);
        const Contents *contents = &value->resident->contents;
        value->tensor = (Tensor){NULL, contents->datatype, contents->shape};
        value->is_trained =
            training->optimizer && value->resident->optimizer == training->optimizer;
    }
    return STATUS_OK;
}

// What the request has stated, before any type is inferred.
typedef struct {
    Datatype floats; // of the first typed float or arithmetic input, or FP32
    Datatype first;  // of the first input
    int first_rank;
} StatedTypes;

static int stated_rank(const Value *value) {
    return value->input && !value->input->tensor.has_shape && !value->is_sized
               ? 1
               : value->tensor.shape.rank;
}

static StatedTypes stated_types(Step *step) {
    StatedTypes stated = {.floats = DATATYPE_FP32};
    for (int i = step->model->inputs.count - 1; i >= 0; i--) {
        const ModelPort *port = &step->model->inputs.items[i];
        const Value *value = *step_port(step, port);
        const Datatype datatype = value ? value->tensor.datatype : DATATYPE_NONE;
        const bool is_arithmetic = port->port.kind == PORT_ARITHMETIC && datatype != DATATYPE_NONE;
        if (is_arithmetic || (port->port.kind != PORT_FLAGS && datatype_is_float(datatype)))
            stated.floats = datatype;
    }
    if (step->inputs[0]) {
        stated.first = step->inputs[0]->tensor.datatype;
        stated.first_rank = stated_rank(step->inputs[0]);
    }
    return stated;
}

static Datatype inferred_datatype(const Value *value, PortKind kind, const StatedTypes *stated) {
    const JsonSpan data = value->input->tensor.data;
    if (data.start && json_array_is_booleans(data)) return DATATYPE_BOOL;
    if (kind == PORT_INDEX) return DATATYPE_INT64;
    if (kind == PORT_TARGET && stated_rank(value) != stated->first_rank) return DATATYPE_INT64;
    if (kind == PORT_BOUNDARIES && datatype_is_float(stated->first)) return stated->first;
    if (!data.start || (kind != PORT_NUMBER && kind != PORT_BOUNDARIES)) return stated->floats;
    return json_array_is_integers(data) ? DATATYPE_INT64 : DATATYPE_FP64;
}

// Bytes without a shape are a vector.
static Status settle_size(Value *value) {
    const RequestInput *input = value->input;
    Tensor *tensor = &value->tensor;
    if (input->source == SOURCE_JSON) return STATUS_OK;
    const size_t bytes = input->source == SOURCE_BINARY ? input->binary_size : input->shared.bytes;
    if (!input->tensor.has_shape && !value->is_sized)
        TRY(shape_from_bytes(bytes, tensor->datatype, &tensor->shape));
    value->is_sized = true;
    return shape_check_bytes(&tensor->shape, tensor->datatype, bytes);
}

static Status settle_input(Value *value, PortKind kind, const StatedTypes *stated) {
    if (!value || !value->input) return STATUS_OK;
    if (!tensor_is_present(&value->tensor))
        value->tensor.datatype = inferred_datatype(value, kind, stated);
    return status_about(settle_size(value), "input", value->name);
}

Status step_plan(Step *step) {
    for (int i = 0; i < STEP_TENSORS / 2; i++)
        *step_tensor(step, i) = step->values[i] ? step->values[i]->tensor : (Tensor){0};
    TRY(op_plan(&step->call));
    for (int i = STEP_TENSORS / 2; i < STEP_TENSORS; i++)
        if (step->values[i]) step->values[i]->tensor = *step_tensor(step, i);
    return STATUS_OK;
}

// An upstream gradient has its output's type, which a cast makes another than its input's.
static Datatype upstream_datatype(const Step *step, Datatype floats) {
    const Parameter *first = step->call.op->parameters;
    const bool casts = first->kind == PARAMETER_DATATYPE && step->call.parameters[0] > 0;
    return casts ? (Datatype)step->call.parameters[0] : floats;
}

static Status check_step(Step *step) {
    const ModelPorts *inputs = &step->model->inputs;
    StatedTypes stated = stated_types(step);
    for (const ModelPort *port = inputs->items; port < inputs->items + inputs->count; port++) {
        if (port->role == ROLE_UPSTREAM) stated.floats = upstream_datatype(step, stated.floats);
        TRY(settle_input(*step_port(step, port), port->port.kind, &stated));
    }
    step->call.wanted = 0;
    for (int i = 0; i < MAX_INPUTS; i++) {
        const Value *gradient = step->gradients[i];
        if (gradient && (gradient->is_returned || gradient->is_stored || gradient->is_read))
            step->call.wanted |= 1U << i;
    }
    return step_plan(step);
}

// What a request leaves unsaid follows the declaration.
static Status check_argument(const Argument *argument) {
    const TensorJson *declared = &argument->declaration->tensor;
    const RequestInput *input = argument->value->input;
    Tensor *tensor = &argument->value->tensor;
    if (!tensor_is_present(tensor)) tensor->datatype = declared->datatype;
    if (input) TRY(settle_size(argument->value));
    if (input && !input->tensor.has_shape)
        TRY(pattern_fit(&declared->shape, tensor_count(tensor), &tensor->shape));
    if (tensor->datatype == declared->datatype && pattern_matches(&declared->shape, &tensor->shape))
        return STATUS_OK;
    return fail(tensor->datatype == declared->datatype ? STATUS_SHAPE_MISMATCH
                                                       : STATUS_BAD_DATATYPE,
                "it is %s %s, and the model takes %s %s", datatype_name(tensor->datatype),
                shape_text(&tensor->shape).text, datatype_name(declared->datatype),
                shape_text(&declared->shape).text);
}

static Status check_steps(Program *program) {
    for (const Argument *each = program->arguments;
         each < program->arguments + program->argument_count; each++)
        TRY(status_about(check_argument(each), "input", each->declaration->name));
    for (Step *step = program->steps; step < program->steps + program->step_count; step++)
        TRY(program_about_step(program, check_step(step), step->number));
    if (!program->loss) return STATUS_OK;
    return program_add_backward(program);
}

static Status check_update(const Training *training) {
    for (size_t i = 0; i < training->gradient_count; i++) {
        const Gradient *gradient = &training->gradients[i];
        const StatedTypes stated = {datatype_computed(gradient->parameter->tensor.datatype)};
        TRY(settle_input(gradient->value, PORT_FLOAT, &stated));
    }
    return training_check_gradients(training);
}

static Status check_is_computed(const Value *value) {
    if (tensor_is_present(&value->tensor)) return STATUS_OK;
    return fail(STATUS_MISSING_INPUT, "output \"%s\" needs an optional input that is not given",
                value->name);
}

static Status check_result(const Result *result) {
    const Value *value = result->value;
    if (result->is_listed) TRY(check_is_computed(value));
    if (!result->region || tensor_bytes(&value->tensor) <= result->shared.bytes) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "output \"%s\" has %zu bytes, and its \"shared_memory_byte_size\" is %zu",
                value->name, tensor_bytes(&value->tensor), result->shared.bytes);
}

static Status check_store(const Store *store, bool is_locked) {
    const Tensor *tensor = &store->value->tensor;
    TRY(check_is_computed(store->value));
    return is_locked ? resident_check_replaceable(store->target, tensor->datatype, &tensor->shape)
                     : STATUS_OK;
}

static Status check(Program *program, bool is_locked) {
    if (program->loss) program_drop_backward(program);
    const bool needs_mutex = !is_locked && program->claims.count > 0;
    if (needs_mutex) registry_lock(&program->tenant->tensors);
    const Status described = describe_residents(program);
    if (needs_mutex) registry_unlock(&program->tenant->tensors);
    TRY(described);
    TRY(check_steps(program));
    TRY(check_update(&program->training));
    for (size_t i = 0; i < program->result_count; i++) TRY(check_result(&program->results[i]));
    for (size_t i = 0; i < program->store_count; i++)
        TRY(check_store(&program->stores[i], is_locked));
    return STATUS_OK;
}

Status program_check_locked(Program *program) {
    return check(program, true);
}

// An optimizer may go or change after it was found, so only its lock makes a refusal final.
Status program_check_ahead(Program *program) {
    Optimizer *optimizer = program->training.optimizer;
    Status status = check(program, false);
    if (status == STATUS_OK || !optimizer) return status;
    slot_lock(&optimizer->slot, ACCESS_READ);
    status = program_about_step(program, optimizer_check_exists(optimizer), program->minimize_step);
    if (status == STATUS_OK) status = check(program, false);
    slot_unlock(&optimizer->slot);
    return status;
}
