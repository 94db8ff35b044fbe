// Gives every value its type and shape, and refuses a program in which they do not fit.
#include "daemon/engine/program.h"

static Status describe_residents(Program *program) {
    const Training *training = &program->training;
    for (size_t i = 0; i < training->gradient_count; i++)
        TRY(training_check_parameter(training, training->gradients[i].parameter, "input"));
    for (size_t i = 0; training->optimizer && i < program->result_count; i++)
        if (program->results[i].value->resident)
            TRY(training_check_parameter(training, program->results[i].value, "output"));
    for (size_t i = 0; i < program->value_count; i++) {
        Value *value = &program->values[i];
        if (!value->resident) continue;
        TRY(status_about(resident_check_exists(value->resident), "input", value->name));
        const Contents *contents = &value->resident->contents;
        value->tensor = (Tensor){NULL, contents->datatype, contents->shape};
    }
    return STATUS_OK;
}

// What the request has stated, before any type is inferred.
typedef struct {
    Datatype floats; // of the first typed float input, or FP32
    Datatype first;  // of the first input
    int first_rank;
} StatedTypes;

static int stated_rank(const Value *value) {
    return value->input && !value->input->tensor.has_shape ? 1 : value->tensor.shape.rank;
}

static StatedTypes stated_types(const Step *step) {
    StatedTypes stated = {.floats = DATATYPE_FP32};
    for (int i = step->model->inputs.count - 1; i >= 0; i--) {
        const Value *value = step->inputs[i];
        const PortKind kind = step->model->inputs.items[i].port.kind;
        if (value && kind != PORT_FLAGS && datatype_is_float(value->tensor.datatype))
            stated.floats = value->tensor.datatype;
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
    if (!input->tensor.has_shape) TRY(shape_from_bytes(bytes, tensor->datatype, &tensor->shape));
    return shape_check_bytes(&tensor->shape, tensor->datatype, bytes);
}

static Status settle_input(Value *value, PortKind kind, const StatedTypes *stated) {
    if (!value || !value->input) return STATUS_OK;
    if (!tensor_is_present(&value->tensor))
        value->tensor.datatype = inferred_datatype(value, kind, stated);
    return status_about(settle_size(value), "input", value->name);
}

static Status plan_step(Step *step) {
    const ModelPorts *inputs = &step->model->inputs;
    const ModelPorts *outputs = &step->model->outputs;
    const StatedTypes stated = stated_types(step);
    for (int i = 0; i < inputs->count; i++) {
        TRY(settle_input(step->inputs[i], inputs->items[i].port.kind, &stated));
        if (step->inputs[i])
            *model_port_tensor(&inputs->items[i], &step->call) = step->inputs[i]->tensor;
    }
    for (int i = 0; i < outputs->count; i++) {
        const bool is_used = step->outputs[i]->is_returned || step->outputs[i]->is_stored;
        if (outputs->items[i].role == ROLE_GRADIENT && is_used)
            step->call.wanted |= 1U << outputs->items[i].index;
    }
    TRY(op_plan(&step->call));
    for (int i = 0; i < outputs->count; i++)
        step->outputs[i]->tensor = *model_port_tensor(&outputs->items[i], &step->call);
    return STATUS_OK;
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

Status program_check(Program *program, bool is_locked) {
    const bool needs_mutex = !is_locked && program->claims.count > 0;
    if (needs_mutex) registry_lock(&program->tenant->tensors);
    const Status described = describe_residents(program);
    if (needs_mutex) registry_unlock(&program->tenant->tensors);
    TRY(described);
    for (size_t i = 0; i < program->step_count; i++) TRY(plan_step(&program->steps[i]));
    TRY(check_update(&program->training));
    for (size_t i = 0; i < program->result_count; i++) TRY(check_result(&program->results[i]));
    for (size_t i = 0; i < program->store_count; i++)
        TRY(check_store(&program->stores[i], is_locked));
    return STATUS_OK;
}
