#include "daemon/job/signature.h"

#include "daemon/graph/constants.h"
#include "daemon/job/batchable.h"
#include "daemon/job/check.h"
#include "protocol/array.h"

typedef struct {
    Tenant *tenant;
    Function *function;
    const Linkage *linkage;
    StoredProgram *holder;
    Inference request; // the definition, as a call that gives each declared input
    Trainings trainings;
    Binding binding;
    Symbols symbols;
    Plan *plan;
} Trial;

// A declared input stands for whatever a call gives it, and not for its default tensor.
static Status list_inputs(Inference *request, const Inference *defaults) {
    Names declared = {0};
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < defaults->input_count; i++) {
        const RequestInput *input = &defaults->inputs[i];
        if (input->source == SOURCE_DECLARED)
            status = names_set(&declared, input->name, i);
        else if (names_get(&declared, input->name, NULL))
            continue;
        if (status == STATUS_OK)
            status = ARRAY_APPEND(request->inputs, request->input_count, *input);
    }
    names_free(&declared);
    return status;
}

static Status open_trainings(Trial *trial) {
    Trainings *trainings = &trial->trainings;
    TRY(trainings_open(trainings, trial->tenant, trial->function, &(StepOptions){0}, false));
    for (size_t i = 0; i < trainings->count; i++)
        TRY(status_at(training_check_options(&trainings->items[i]), trainings->items[i].origin));
    return STATUS_OK;
}

// A missing tensor is left for the check, which knows the step that names it.
static Status hold_tensors(const Trial *trial) {
    Names held = {0};
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < trial->binding.input_count; i++) {
        const Resident *tensor = trial->binding.inputs[i].resident;
        if (!tensor || names_get(&held, tensor->slot.name, NULL)) continue;
        status = stored_program_hold(trial->holder, tensor->slot.name);
        if (status == STATUS_OK || status == STATUS_NOT_FOUND)
            status = names_set(&held, tensor->slot.name, i);
    }
    names_free(&held);
    return status;
}

// The shapes in the message show both lengths as -1.
static Status explain_clash(Status status, double ratio) {
    Outcome outcome;
    outcome_capture(&outcome, status);
    return fail(status, "%s; earlier steps make one of these lengths %g times the other",
                outcome.message, ratio > 1 ? ratio : 1 / ratio);
}

static Status plan_once(Trial *trial) {
    const Binding *binding = &trial->binding;
    Symbols *symbols = &trial->symbols;
    const bool may_fit = symbols_settle_successions(symbols);
    for (InputSpec *spec = binding->specs; spec < binding->specs + binding->input_count; spec++) {
        Shape *shape = &spec->type.shape;
        for (size_t *dim = shape->dims; dim < shape->dims + shape->rank; dim++)
            *dim = *dim == FREE_DIMENSION ? dim_new_symbol(symbols) : dim_resolve(symbols, *dim);
    }
    if (!may_fit || symbols->has_fraction)
        return fail(STATUS_SHAPE_MISMATCH, "no whole lengths of the free dimensions fit all steps");
    Objective objectives[MAX_OBJECTIVES];
    PlanRequest request = binding_plan_request(binding, &trial->trainings, objectives);
    request.symbols = symbols;
    plan_destroy(trial->plan);
    const Status status = plan_create(&request, NULL, &trial->plan);
    if (symbols->has_failed) return fail_out_of_host_memory();
    return status != STATUS_OK && symbols->clash > 0 ? explain_clash(status, symbols->clash)
                                                     : status;
}

static Status declare_outputs(Trial *trial) {
    const Binding *binding = &trial->binding;
    for (size_t i = 0; i < binding->returned_count; i++) {
        const Returned *returned = &binding->returned[i];
        ValueType type = *plan_output_type(trial->plan, returned->output);
        if (!returned->name || !type_is_present(&type)) continue;
        shape_resolve(&trial->symbols, &type.shape);
        TRY(function_declare_output(trial->function, returned->name, &type));
    }
    return STATUS_OK;
}

// With symbols a model stays one node, so only the survey can see into it.
static Status check_batching(Trial *trial) {
    const Function *function = trial->function;
    TRY(batchable_check_function(function));
    const Status status = function->use_count > 0
                              ? STATUS_OK
                              : batchable_check_rows(&trial->binding, &trial->symbols);
    TRY(trial->symbols.has_failed ? fail_out_of_host_memory() : status);
    TRY(batchable_survey(&trial->binding));
    const JoinSurvey *survey = function->survey;
    if (function->use_count == 0 || survey->joins_rows) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM, "%s", survey->obstacle);
}

static Status examine(Trial *trial) {
    const Function *function = trial->function;
    TRY(list_inputs(&trial->request, &function->signature.defaults));
    TRY(open_trainings(trial));
    TRY(binding_open(&trial->binding, trial->tenant, function, &trial->request, trial->linkage));
    if (trial->holder) TRY(hold_tensors(trial));
    TRY(check_inputs(&trial->binding, &trial->trainings, false));
    // A later step may settle a length that an earlier one had to let pass.
    TRY(plan_once(trial));
    if (trial->symbols.count > 0) TRY(plan_once(trial));
    TRY(check_outputs(&trial->binding, trial->plan, false));
    TRY(graph_check_literals(&trial->plan->graph));
    if (function->is_stored)
        return function->batching.most_rows > 0 ? batchable_survey(&trial->binding) : STATUS_OK;
    TRY(declare_outputs(trial));
    const Status status = function->batching.most_rows > 0 ? check_batching(trial) : STATUS_OK;
    return status_at(status, "\"dynamic_batching\" is refused");
}

Status signature_infer(Tenant *tenant, Function *function, const Linkage *linkage,
                       StoredProgram *holder) {
    Trial trial = {tenant, function, linkage, holder, function->signature.defaults};
    trial.request.inputs = NULL;
    trial.request.input_count = 0;
    const Status status = examine(&trial);
    plan_destroy(trial.plan);
    symbols_free(&trial.symbols);
    binding_close(&trial.binding);
    trainings_close(&trial.trainings);
    free(trial.request.inputs);
    return status;
}
