#include "daemon/job/check.h"

static ValueType type_of(const Resident *tensor) {
    return (ValueType){tensor->contents.datatype, tensor->contents.shape};
}

static Status fail_no_resident(const Binding *binding, size_t index) {
    const Function *function = binding->function;
    const Input *input = &binding->inputs[index];
    if (!function || function->op)
        return status_about(resident_check_exists(input->resident), "input", input->name);
    const Graph *graph = &function->graph;
    return status_at(fail(STATUS_BAD_PROGRAM,
                          "\"%s\" is no earlier step's output, no input and no resident tensor",
                          input->resident->slot.name),
                     index < graph->input_count ? graph->values[graph->inputs[index]].origin
                                                : NULL);
}

static Status check_is_param(const Resident *tensor, const Optimizer *optimizer, const char *kind) {
    if (!tensor || tensor->optimizer == optimizer) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, "%s \"%s\" is not a parameter of optimizer \"%s\"", kind,
                tensor->slot.name, optimizer->slot.name);
}

static Status check_against_optimizer(const Binding *binding, const Optimizer *optimizer) {
    for (size_t i = 0; i < binding->input_count; i++) {
        Input *input = &binding->inputs[i];
        TRY(check_is_param(input->param, optimizer, "input"));
        if (input->param) input->param_type = type_of(input->param);
    }
    for (size_t i = 0; i < binding->returned_count; i++)
        TRY(check_is_param(binding->returned[i].param, optimizer, "output"));
    for (size_t i = 0; i < binding->stored_count; i++)
        if (binding->stored[i].target->optimizer == optimizer)
            return fail(STATUS_BAD_PROGRAM, "\"%s\" cannot be stored and trained at once",
                        binding->stored[i].target->slot.name);
    return STATUS_OK;
}

static Status describe_residents(const Binding *binding, const Trainings *trainings) {
    for (size_t i = 0; i < trainings->count; i++)
        TRY(check_against_optimizer(binding, trainings->items[i].optimizer));
    for (size_t i = 0; i < binding->input_count; i++) {
        const Resident *tensor = binding->inputs[i].resident;
        if (!tensor) continue;
        if (!tensor->slot.exists) return fail_no_resident(binding, i);
        TRY(slot_check_certain(&tensor->slot));
        binding->specs[i].type = type_of(tensor);
        const size_t trainer = trainings_find(trainings, tensor->optimizer);
        binding->specs[i].is_trained = trainer < trainings->count;
        binding->specs[i].objective = (uint8_t)trainer;
        // A weight that is left out of the training then runs as it does for callers.
        const bool may_freeze = binding->linkage && !binding->specs[i].is_trained;
        binding->inputs[i].frozen =
            may_freeze ? linkage_find_published(binding->linkage, tensor) : NULL;
    }
    return STATUS_OK;
}

// Bytes without a shape are a vector.
static void describe_given(InputSpec *spec, const RequestInput *given) {
    spec->type = given->type;
    spec->numbers = given->numbers.kind;
    spec->is_unshaped = !given->has_shape && given->source != SOURCE_DECLARED;
    if (!spec->is_unshaped) return;
    spec->type.shape = shape_vector(0);
    spec->bytes = request_input_bytes(given);
}

// The graph has one only for an input that a `model` step reads.
static void take_model_datatype(const Binding *binding, size_t input) {
    const Graph *graph = binding->function ? &binding->function->graph : NULL;
    ValueType *type = &binding->specs[input].type;
    if (graph && input < graph->input_count && !type_is_present(type))
        type->datatype = graph_type(graph, graph->inputs[input])->datatype;
}

// What a request leaves unsaid follows the declaration.
static Status fit_to_declaration(InputSpec *spec, const ValueType *declared) {
    ValueType *type = &spec->type;
    if (!type_is_present(type)) type->datatype = declared->datatype;
    if (spec->is_unshaped) {
        TRY(shape_from_bytes(spec->bytes, type->datatype, &type->shape));
        TRY(pattern_fit(&declared->shape, shape_count(&type->shape), &type->shape));
    }
    spec->is_unshaped = false;
    spec->numbers = NUMBERS_NONE;
    if (type->datatype == declared->datatype && pattern_matches(&declared->shape, &type->shape))
        return STATUS_OK;
    return fail(type->datatype == declared->datatype ? STATUS_SHAPE_MISMATCH : STATUS_BAD_DATATYPE,
                "it is %s %s, and the model takes %s %s", datatype_name(type->datatype),
                shape_text(&type->shape).text, datatype_name(declared->datatype),
                shape_text(&declared->shape).text);
}

Status check_inputs(Binding *binding, const Trainings *trainings, bool is_locked) {
    Registry *tensors = &binding->claims.tenant->tensors;
    const bool needs_mutex = !is_locked && binding->claims.count > 0;
    if (needs_mutex) registry_lock(tensors);
    const Status described = describe_residents(binding, trainings);
    if (needs_mutex) registry_unlock(tensors);
    TRY(described);
    for (size_t i = 0; i < binding->input_count; i++) {
        const Input *input = &binding->inputs[i];
        InputSpec *spec = &binding->specs[i];
        spec->name = input->name;
        spec->is_absent = !input->given && !input->resident && !input->frozen;
        spec->is_frozen = input->frozen && !binding->is_unprepared;
        if (input->frozen) spec->type = (ValueType){input->frozen->datatype, input->frozen->shape};
        if (input->given) describe_given(spec, input->given);
        if (input->given && !input->declaration) take_model_datatype(binding, i);
        if (input->declaration)
            TRY(status_about(fit_to_declaration(spec, &input->declaration->type), "input",
                             input->name));
    }
    return STATUS_OK;
}

Status check_gradients(Binding *binding) {
    for (size_t i = 0; i < binding->input_count; i++) {
        Input *input = &binding->inputs[i];
        const ValueType *param = &input->param_type;
        // Data that has arrived keeps the type that it was read as.
        if (!input->given || !type_is_present(&input->type))
            TRY(input_settle(&binding->specs[i], datatype_computed(param->datatype), &input->type));
        if (!datatype_is_float(input->type.datatype))
            return fail(STATUS_BAD_DATATYPE, "input \"%s\" is %s, and a gradient must be of floats",
                        input->name, datatype_name(input->type.datatype));
        if (!shape_equal(&input->type.shape, &param->shape))
            return fail(STATUS_SHAPE_MISMATCH,
                        "input \"%s\" has shape %s, and its parameter has %s", input->name,
                        shape_text(&input->type.shape).text, shape_text(&param->shape).text);
    }
    return STATUS_OK;
}

PlanRequest binding_plan_request(const Binding *binding, const Trainings *trainings,
                                 Objective *objectives) {
    const Function *function = binding->function;
    for (size_t i = 0; i < trainings->count; i++)
        objectives[i] = (Objective){function->minimizations[i].loss, trainings->items[i].origin,
                                    trainings->items[i].optimizer->slot.name};
    return (PlanRequest){&function->graph,     function->serial, binding->specs,
                         binding->input_count, binding->outputs, binding->output_count,
                         objectives,           trainings->count, .padded = binding->padded};
}

static Status check_is_computed(const ValueType *type, const char *name) {
    if (type_is_present(type)) return STATUS_OK;
    return fail(STATUS_MISSING_INPUT, "output \"%s\" needs an optional input that is not given",
                name);
}

Status check_outputs(const Binding *binding, const Plan *plan, bool is_locked) {
    for (size_t i = 0; i < binding->returned_count; i++) {
        const Returned *returned = &binding->returned[i];
        if (returned->listed)
            TRY(check_is_computed(plan_output_type(plan, returned->output), returned->name));
    }
    for (size_t i = 0; i < binding->stored_count; i++) {
        const Stored *stored = &binding->stored[i];
        const ValueType *type = plan_output_type(plan, stored->output);
        TRY(check_is_computed(type, stored->name));
        if (is_locked)
            TRY(resident_check_replaceable(stored->target, type->datatype, &type->shape));
    }
    return STATUS_OK;
}
