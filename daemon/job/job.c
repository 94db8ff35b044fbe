#include "daemon/job/job.h"

#include "daemon/job/planning.h"
#include "daemon/job/run.h"

static Status merge_options(StepOptions *options, const Function *function,
                            const Inference *request) {
    if (function && function->is_stored)
        TRY(step_options_merge(options, &function->signature.defaults.options));
    if (function) TRY(step_options_merge(options, &function->options));
    return step_options_merge(options, &request->options);
}

static Status bind_names(Job *job, Context *context, const Invocation *invocation) {
    const Function *function = invocation->function;
    const Inference *request = invocation->request;
    Tenant *tenant = context->tenant;
    job->context = context;
    job->invocation = invocation;
    TRY(merge_options(&job->options, function, request));
    job->repeat = max_size(job->options.repeat, 1);
    if (!function || function->loss != NO_VALUE)
        TRY(status_at(training_open(&job->training, tenant, &job->options, invocation->is_flush),
                      function ? function->loss_origin : NULL));
    if (invocation->is_flush && request->input_count > 0)
        return fail(STATUS_BAD_REQUEST, "a flush takes no inputs");
    TRY(function ? binding_open(&job->binding, tenant, function, request)
                 : binding_open_for_step(&job->binding, tenant, request));
    return results_open(&job->results, context, &job->binding);
}

Status job_open(Job *job, Context *context, const Invocation *invocation, size_t binary_bytes) {
    TRY(bind_names(job, context, invocation));
    if (job->binding.fed_count > 0) TRY(job_plan_ahead(job));
    job->feeds.may_be_logged = job_changes_state(job) && context->tenant->device->journal;
    return feeds_open(&job->feeds, context, &job->binding, binary_bytes);
}

Status job_open_logged(Job *job, Context *context, const Entry *entry) {
    TRY(bind_names(job, context, entry->call));
    // It met its `expected_step` when it first ran.
    job->training.has_run = true;
    return feeds_adopt(&job->feeds, context, &job->binding, entry->tensors, entry->tensor_count);
}

Status job_write(Job *job, const char *bytes, size_t count) {
    return feeds_write(&job->feeds, bytes, count);
}

static Status pause_between_runs(const Job *job) {
    const Claims *claims = &job->binding.claims;
    if (job->training.optimizer) slot_yield(&job->training.optimizer->slot);
    for (size_t i = 0; i < claims->count; i++) slot_yield(&claims->items[i].resident->slot);
    return context_check_wanted(job->context);
}

static Status run_all(Job *job) {
    TRY(feeds_finish(&job->feeds));
    const Entry entry = {ENTRY_CALL, .tensors = job->feeds.data,
                         .tensor_count = job->feeds.data ? job->feeds.count : 0,
                         .call = job->invocation, .options = &job->options};
    while (job->completed < job->repeat) {
        if (job->completed > 0) TRY(pause_between_runs(job));
        TRY(transact(job->context, &entry, job_run_some, job));
    }
    return results_deliver(&job->results);
}

static void count_device_time(const Job *job) {
    const Context *context = job->context;
    context->tenant->device_time += job->device_time;
    if (context->session) context->session->device_time += job->device_time;
    if (job->training.optimizer) job->training.optimizer->device_time += job->device_time;
    if (job->invocation->program) job->invocation->program->device_time += job->device_time;
}

void job_run(Job *job) {
    outcome_capture(&job->outcome, run_all(job));
    count_device_time(job);
}

void job_close(Job *job) {
    if (job->context) context_drop_draft(job->context);
    feeds_close(&job->feeds);
    results_close(&job->results);
    buffer_release(job->arena);
    buffer_release(job->update_scratch);
    plan_release(job->plan);
    training_close(&job->training);
    binding_close(&job->binding);
    step_options_free(&job->options);
    job->arena = job->update_scratch = NULL;
    job->plan = NULL;
}
