#include "daemon/job/planning.h"

#include "daemon/job/check.h"

static Status acquire(Job *job) {
    Tenant *tenant = job->context->tenant;
    Objective objectives[MAX_OBJECTIVES];
    const PlanRequest request = binding_plan_request(&job->binding, &job->trainings, objectives);
    return plan_acquire(&tenant->cache, &tenant->plans, &request, tenant->device->backend,
                        &job->plan);
}

// Data keeps the type that it was read as, even if the tensor that suggested it has changed since.
static Status hold_to_fed_types(Job *job) {
    const Binding *binding = &job->binding;
    bool has_drifted = false;
    for (const size_t *i = binding->fed; i < binding->fed + binding->fed_count; i++) {
        const ValueType *planned = plan_input_type(job->plan, *i);
        const ValueType *fed = &binding->inputs[*i].type;
        has_drifted |=
            planned->datatype != fed->datatype || !shape_equal(&planned->shape, &fed->shape);
    }
    if (!has_drifted) return STATUS_OK;
    for (const size_t *i = binding->fed; i < binding->fed + binding->fed_count; i++)
        binding->specs[*i] =
            (InputSpec){binding->inputs[*i].name, binding->inputs[*i].type, .same_as = *i};
    return acquire(job);
}

static Status plan(Job *job, bool is_locked) {
    Binding *binding = &job->binding;
    TRY(check_inputs(binding, &job->trainings, is_locked));
    if (!binding->function) return check_gradients(binding);
    TRY(acquire(job));
    if (is_locked) TRY(hold_to_fed_types(job));
    for (size_t i = 0; !is_locked && i < binding->fed_count; i++)
        binding->inputs[binding->fed[i]].type = *plan_input_type(job->plan, binding->fed[i]);
    TRY(check_outputs(binding, job->plan, is_locked));
    for (size_t i = 0; i < binding->returned_count; i++)
        TRY(result_set_type(&job->results.items[i],
                            plan_output_type(job->plan, binding->returned[i].output)));
    return STATUS_OK;
}

// An optimizer may go or change after it was found, so only its lock makes a refusal final.
Status job_plan_ahead(Job *job) {
    Status status = plan(job, false);
    if (status == STATUS_OK || job->trainings.count == 0) return status;
    status = trainings_lock(&job->trainings, ACCESS_READ);
    if (status == STATUS_OK) status = plan(job, false);
    trainings_unlock(&job->trainings);
    return status;
}

// With no tensor to lock, nothing can have changed since it planned ahead.
Status job_plan_locked(Job *job) {
    return job->plan && job->binding.claims.count == 0 ? STATUS_OK : plan(job, true);
}
