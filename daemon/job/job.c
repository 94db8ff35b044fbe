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

Status job_open(Job *job, Context *context, const Invocation *invocation) {
    const Function *function = invocation->function;
    const Inference *request = invocation->request;
    Tenant *tenant = context->tenant;
    job->context = context;
    TRY(merge_options(&job->options, function, request));
    job->repeat = max_size(job->options.repeat, 1);
    if (!function || function->loss != NO_VALUE)
        TRY(status_at(training_open(&job->training, tenant, &job->options, invocation->is_flush),
                      function ? function->loss_origin : NULL));
    if (invocation->is_flush && request->input_count > 0)
        return fail(STATUS_BAD_REQUEST, "a flush takes no inputs");
    TRY(function ? binding_open(&job->binding, tenant, function, request)
                 : binding_open_for_step(&job->binding, tenant, request));
    TRY(results_open(&job->results, context, &job->binding));
    if (job->binding.fed_count > 0) TRY(job_plan_ahead(job));
    return feeds_open(&job->feeds, context, &job->binding, invocation->binary_bytes);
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
    for (; job->completed < job->repeat; job->completed++) {
        if (job->completed > 0) TRY(pause_between_runs(job));
        TRY(transact(job->context, job_run_once, job));
    }
    return results_deliver(&job->results);
}

void job_run(Job *job) {
    outcome_capture(&job->outcome, run_all(job));
}

void job_close(Job *job) {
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
