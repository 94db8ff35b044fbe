#include "daemon/job/job.h"

#include "daemon/job/check.h"
#include "daemon/job/model_locks.h"
#include "daemon/job/planning.h"
#include "daemon/job/preparing.h"
#include "daemon/job/run.h"
#include "daemon/job/turn.h"

// The request's wins over a step's, and that over a stored program's default.
static uint64_t repeat_of(const Function *function, const Inference *request) {
    if (request->options.repeat > 0 || !function) return request->options.repeat;
    return function->repeat > 0 ? function->repeat : function->signature.defaults.options.repeat;
}

static void begin(Job *job, Context *context, const Invocation *invocation) {
    job->context = context;
    job->invocation = invocation;
    job->fault = NO_FAULT;
    job_open_ticket(job);
    job->repeat = max_size(repeat_of(invocation->function, invocation->request), 1);
}

Status job_bind(Job *job, Context *context, const Invocation *invocation) {
    const Function *function = invocation->function;
    const Inference *request = invocation->request;
    Tenant *tenant = context->tenant;
    begin(job, context, invocation);
    TRY(trainings_open(&job->trainings, tenant, function, &request->options, invocation->is_flush));
    if (invocation->is_flush && request->input_count > 0)
        return fail(STATUS_BAD_REQUEST, "a flush takes no inputs");
    TRY(function ? binding_open(&job->binding, tenant, function, request, invocation->linkage)
                 : binding_open_for_step(&job->binding, tenant, request));
    for (size_t i = 0; i < job->trainings.count; i++) {
        Training *training = &job->trainings.items[i];
        training->options.repeat = job->repeat;
        if (function)
            training->loss = binding_find_returned(&job->binding, function->minimizations[i].loss);
    }
    return results_open(&job->results, context, &job->binding);
}

Status job_open(Job *job, Context *context, const Invocation *invocation, size_t binary_bytes) {
    TRY(job_bind(job, context, invocation));
    return job_open_bound(job, binary_bytes);
}

Status job_open_bound(Job *job, size_t binary_bytes) {
    const Context *context = job->context;
    if (job->binding.fed_count > 0) TRY(job_plan_ahead(job));
    job->feeds.may_be_logged = job_changes_state(job) && context->tenant->device->journal;
    return feeds_open(&job->feeds, context, &job->binding, binary_bytes);
}

// Its inputs are declared, so their types need no plan.
Status job_open_for_data(Job *job, Context *context, const Invocation *invocation,
                         size_t binary_bytes) {
    Binding *binding = &job->binding;
    begin(job, context, invocation);
    TRY(binding_open_for_data(binding, context->tenant, invocation->function, invocation->request,
                              invocation->linkage));
    TRY(results_open(&job->results, context, binding));
    TRY(check_inputs(binding, &job->trainings, false));
    for (const size_t *i = binding->fed; i < binding->fed + binding->fed_count; i++)
        binding->inputs[*i].type = binding->specs[*i].type;
    return feeds_open(&job->feeds, context, binding, binary_bytes);
}

// Both bindings have the data and the outputs in the same order.
Status job_complete(Job *job) {
    const Invocation *invocation = job->invocation;
    Binding whole;
    const Status status = binding_open(&whole, job->context->tenant, invocation->function,
                                       invocation->request, invocation->linkage);
    for (size_t i = 0; status == STATUS_OK && i < job->feeds.count; i++) {
        Input *input = &whole.inputs[whole.fed[i]];
        input->type = job->feeds.items[i].input->type;
        job->feeds.items[i].input = input;
    }
    for (size_t i = 0; status == STATUS_OK && i < job->results.count; i++)
        job->results.items[i].returned = &whole.returned[i];
    binding_close(status == STATUS_OK ? &job->binding : &whole);
    TRY(status);
    job->binding = whole;
    return job_plan_ahead(job);
}

Status job_open_logged(Job *job, Context *context, const Entry *entry) {
    TRY(job_bind(job, context, entry->call));
    // It met its `expected_step` when it first ran.
    for (size_t i = 0; i < job->trainings.count; i++) job->trainings.items[i].has_run = true;
    return feeds_adopt(&job->feeds, context, &job->binding, entry->tensors, entry->tensor_count);
}

Status job_write(Job *job, const char *bytes, size_t count) {
    return feeds_write(&job->feeds, bytes, count);
}

static Status pause_between_runs(const Job *job) {
    const Claims *claims = &job->binding.claims;
    for (size_t i = 0; i < job->models.count; i++) slot_yield(job->models.slots[i]);
    for (size_t i = 0; i < job->trainings.count; i++) slot_yield(job->trainings.slots[i]);
    for (size_t i = 0; i < claims->count; i++) slot_yield(&claims->items[i].resident->slot);
    return ticket_check(&job->ticket);
}

// With no room for the copies, it is planned again to convert each weight as it goes. A call that
// is logged is not, since its replay has to give the same bits.
static Status prepare_if_room(Job *job) {
    const Status status = job_prepare(job);
    if (status != STATUS_OUT_OF_MEMORY || job_changes_state(job)) return status;
    job->binding.is_unprepared = true;
    plan_release(job->plan);
    job->plan = NULL;
    return STATUS_OK;
}

static Status compile(Job *job) {
    job->must_compile = false;
    scheduler_stand_by(job_scheduler(job), &job->ticket);
    TRY(compile_within(&job->context->tenant->compiling, &job->plan->kernels));
    TRY(prepare_if_room(job));
    return ticket_check(&job->ticket);
}

static Status run_all(Job *job) {
    TRY(feeds_finish(&job->feeds));
    TRY(job_claim_models(job));
    const Entry entry = {ENTRY_CALL, .tensors = job->feeds.data,
                         .tensor_count = job->feeds.data ? job->feeds.count : 0,
                         .call = job->invocation};
    while (job->completed < job->repeat) {
        if (job->completed > 0) TRY(pause_between_runs(job));
        const Status status = transact(job->context, &entry, job_run_some, job);
        if (job->was_turned_away) return STATUS_BUSY;
        TRY(job->must_compile ? compile(job) : status);
    }
    return results_deliver(&job->results);
}

static void count_device_time(const Job *job) {
    const Context *context = job->context;
    const Nanoseconds time = job->ticket.device_time;
    if (context->session) context->session->device_time += time;
    for (size_t i = 0; i < job->trainings.count; i++)
        job->trainings.items[i].optimizer->device_time += time / (Nanoseconds)job->trainings.count;
}

void job_run(Job *job) {
    outcome_capture(&job->outcome, run_all(job));
    scheduler_forget(job_scheduler(job), &job->ticket);
    count_device_time(job);
}

void job_close(Job *job) {
    if (job->context) scheduler_forget(job_scheduler(job), &job->ticket);
    if (job->context) context_drop_draft(job->context);
    feeds_close(&job->feeds);
    results_close(&job->results);
    profile_close(&job->profile);
    buffer_release(job->arena);
    buffer_release(job->update_scratch);
    plan_release(job->plan);
    trainings_close(&job->trainings);
    binding_close(&job->binding);
    model_claims_free(&job->models);
    job->arena = job->update_scratch = NULL;
    job->plan = NULL;
}
