#include "daemon/job/run.h"

#include "daemon/job/planning.h"
#include "daemon/job/preparing.h"
#include "daemon/job/turn.h"
#include "daemon/runtime/execute.h"
#include "kernels/math/scalar.h"

#include <string.h>

typedef struct {
    Job *job;
    Transaction *transaction;
    bool may_unlock; // to wait for its turn
    Workspace workspace;
    // In the workspace, after the packed inputs; or SIZE_MAX, for the job's buffer.
    size_t arena_offset;
    size_t scratch_offset;
} Run;

// The upper half of a compute lane's staging holds small inputs, and then small outputs.
static char *staged_inputs(const Lane *lane) {
    return lane->staging + LANE_STAGING_BYTES / 2;
}

static char *staged_outputs(const Lane *lane) {
    return staged_inputs(lane) + PACKED_INPUT_BYTES;
}

static Status provide_outputs(const Run *run) {
    Job *job = run->job;
    const Binding *binding = &job->binding;
    const Layout *layout = &job->plan->layout;
    for (size_t i = 0; i < layout->buffer_count; i++) {
        TRY(buffer_create(job->context->tenant, layout->buffer_sizes[i], &binding->buffers[i]));
        binding->bases[layout->first_buffer_base + i] = binding->buffers[i]->data;
    }
    for (size_t i = 0; i < binding->returned_count; i++) {
        Result *result = &job->results.items[i];
        const Location *location = &layout->outputs[binding->returned[i].output];
        result->staged_offset = location->offset;
        if (location->base >= layout->first_buffer_base)
            result->buffer =
                buffer_retain(binding->buffers[location->base - layout->first_buffer_base]);
    }
    for (const Stored *each = binding->stored; each < binding->stored + binding->stored_count;
         each++) {
        const ValueType *type = plan_output_type(job->plan, each->output);
        Buffer *buffer =
            binding->buffers[layout->outputs[each->output].base - layout->first_buffer_base];
        const TensorChange change = {each->target, {buffer, type->datatype, type->shape}, KEEP_TTL};
        TRY(transaction_put(run->transaction, change));
    }
    return results_expect_staged(&job->results, layout->staging_bytes);
}

// A step returns parameters as it leaves them: a copy if they are small or exported.
static Status provide_params(const Run *run) {
    Job *job = run->job;
    size_t staged = 0;
    for (size_t i = 0; i < job->results.count; i++) {
        Result *result = &job->results.items[i];
        const Resident *param = result->returned->param;
        TRY(result_set_type(result, &(ValueType){param->contents.datatype, param->contents.shape}));
        const size_t bytes = type_bytes(&result->type);
        result->staged_offset = staged;
        if (packed_bytes(bytes) <= STAGED_OUTPUT_BYTES - staged)
            staged += packed_bytes(bytes);
        else if (param->exported)
            TRY(buffer_create(job->context->tenant, bytes, &result->buffer));
        else
            result->buffer = buffer_retain(training_moved_buffer(job->trainings.items, param));
    }
    return results_expect_staged(&job->results, staged);
}

// A gradient that is itself a parameter must not move while it is read.
static Status hold_moving_gradients(const Job *job) {
    for (size_t i = 0; i < job->binding.input_count; i++) {
        Input *input = &job->binding.inputs[i];
        if (input->resident && input->resident->optimizer == job->trainings.items->optimizer)
            TRY(resident_snapshot(input->resident, &input->snapshot));
    }
    return STATUS_OK;
}

// From the workspace if it fits, and otherwise in a buffer that later runs can use again.
static Status provide(const Job *job, size_t bytes, size_t *used, size_t *offset, Buffer **buffer) {
    *offset = bytes <= WORKSPACE_BYTES - *used ? *used : SIZE_MAX;
    if (*offset != SIZE_MAX) *used += round_up(bytes, DEVICE_ALIGNMENT);
    if (*offset != SIZE_MAX || (*buffer && (*buffer)->bytes >= bytes)) return STATUS_OK;
    buffer_release(*buffer);
    *buffer = NULL;
    return buffer_create(job->context->tenant, bytes, buffer);
}

// All that can be refused, before a lane is taken.
static Status prepare(Run *run) {
    Job *job = run->job;
    size_t used = round_up(job->feeds.packed_bytes, DEVICE_ALIGNMENT);
    if (job->completed + 1 == job->repeat && invocation_wants_profile(job->invocation))
        TRY(profile_open(&job->profile, job->context->tenant, job->plan));
    if (job->plan) {
        TRY(provide_outputs(run));
        TRY(provide(job, job->plan->layout.arena_bytes, &used, &run->arena_offset, &job->arena));
    }
    if (job->trainings.count == 0) return STATUS_OK;
    if (!job->plan) TRY(hold_moving_gradients(job));
    TRY(trainings_add(&job->trainings, run->transaction, &job->binding, job->plan));
    if (!job->plan) TRY(provide_params(run));
    return provide(job, trainings_scratch_bytes(&job->trainings), &used, &run->scratch_offset,
                   &job->update_scratch);
}

static char *address_of(const Run *run, size_t offset, const Buffer *buffer) {
    return offset == SIZE_MAX ? buffer->data : run->workspace.memory + offset;
}

static void set_bases(const Run *run) {
    const Job *job = run->job;
    const Binding *binding = &job->binding;
    binding->bases[BASE_ARENA] = address_of(run, run->arena_offset, job->arena);
    binding->bases[BASE_STAGING] = staged_outputs(run->workspace.lane);
    char **inputs = binding->bases + FIRST_INPUT_BASE;
    for (size_t i = 0; i < binding->input_count; i++) {
        const Buffer *buffer = input_buffer(&binding->inputs[i]);
        if (buffer) inputs[i] = buffer->data;
    }
    for (size_t i = 0; i < binding->prepared_count; i++)
        inputs[binding->input_count + i] = binding->prepared[i]->data;
    for (size_t i = 0; i < job->feeds.count; i++)
        inputs[binding->fed[i]] = feed_address(&job->feeds.items[i], run->workspace.memory);
}

static Status finish(const Run *run) {
    const Job *job = run->job;
    Lane *lane = run->workspace.lane;
    TRY(lane->backend->finish(lane));
    if (lane->fault == NO_FAULT) return STATUS_OK;
    const Fault fault = fault_from_word(lane->fault);
    if (fault.kind != FAULT_BAD_GRADIENT) return plan_explain_fault(job->plan, fault);
    return trainings_explain_fault(&job->trainings, fault);
}

static void queue_params(const Run *run) {
    const Job *job = run->job;
    Lane *lane = run->workspace.lane;
    for (const Result *each = job->results.items; each < job->results.items + job->results.count;
         each++) {
        const Buffer *from = training_moved_buffer(job->trainings.items, each->returned->param);
        char *to = each->buffer ? each->buffer->data : staged_outputs(lane) + each->staged_offset;
        if (to != from->data && from->bytes > 0)
            lane->backend->copy(lane, to, from->data, from->bytes);
    }
}

static void queue_updates(const Run *run) {
    const Job *job = run->job;
    Lane *lane = run->workspace.lane;
    profile_stamp_update(&job->profile, lane, false);
    // The inputs have left the staging by the time that the norms are written.
    trainings_queue(&job->trainings, lane, &job->binding, job->plan,
                    address_of(run, run->scratch_offset, job->update_scratch),
                    (double *)staged_inputs(lane));
    profile_stamp_update(&job->profile, lane, true);
    if (!job->plan) queue_params(run);
}

// A run is stopped, if at all, before its update begins.
static Status queue_plan(const Run *run) {
    Job *job = run->job;
    Lane *lane = run->workspace.lane;
    int64_t *stamps = profile_device_stamps(&job->profile);
    if (job->ticket.turn.track == TRACK_LONG && plan_has_segments(job->plan)) {
        Watch watch;
        watch_open(&watch, job, clock_now());
        TRY(plan_run_segments(job->plan, lane, job->binding.bases, stamps, &watch.interrupter));
        return job_changes_state(job) ? ticket_check(&job->ticket) : STATUS_OK;
    }
    if (stamps) return plan_run_timed(job->plan, lane, job->binding.bases, stamps);
    if (plan_queue(job->plan, lane, job->binding.bases))
        atomic_fetch_add_explicit(&job->context->tenant->plans.replays, 1, memory_order_relaxed);
    return STATUS_OK;
}

static bool can_hide_sync(const Run *run) {
    return run->job->trainings.count > 0 && run->workspace.lane->backend->passes_checks &&
           transaction_can_hide_sync(run->transaction, run->job->ticket.turn.cost);
}

// Past its checks a step is certain, so the disk can work beside its update. The sync may outlast
// that, and the device would then stand idle, so this is not done while others wait for it.
static Status finish_beside_sync(const Run *run) {
    const Job *job = run->job;
    Lane *lane = run->workspace.lane;
    if (job->plan && !plan_has_segments(job->plan)) transaction_write_early(run->transaction);
    if (!lane->backend->passes_checks(lane) || job_scheduler(job)->long_work_waits)
        return finish(run);
    const Status logged = transaction_log_early(run->transaction);
    const Status status = finish(run);
    if (status == STATUS_OK) return logged;
    status_prefix_message("the step may stand after a restart: ");
    return status;
}

static Status launch(const Run *run) {
    Job *job = run->job;
    const Feeds *feeds = &job->feeds;
    Lane *lane = run->workspace.lane;
    set_bases(run);
    if (feeds->packed_bytes > 0) {
        memcpy(staged_inputs(lane), feeds->packed, feeds->packed_bytes);
        lane->backend->copy(lane, run->workspace.memory, staged_inputs(lane), feeds->packed_bytes);
    }
    if (job->plan) TRY(queue_plan(run));
    const bool hides_sync = can_hide_sync(run);
    if (hides_sync) trainings_signal_checks(&job->trainings);
    if (job->trainings.count > 0) queue_updates(run);
    profile_queue_copy(&job->profile, lane);
    TRY(hides_sync ? finish_beside_sync(run) : finish(run));
    memcpy(job->results.staged, staged_outputs(lane), job->results.staged_bytes);
    trainings_note_norms(&job->trainings);
    return STATUS_OK;
}

static Status commit(const Run *run) {
    Job *job = run->job;
    const Trainings *trainings = &job->trainings;
    for (size_t i = 0; job->plan && i < trainings->count; i++) {
        Submission *submission = &trainings->items[i].submission;
        const Result *loss = &job->results.items[trainings->items[i].loss];
        submission->has_loss = loss->bytes != NULL;
        if (loss->bytes) submission->loss = load_double(loss->bytes, loss->type.datatype, 0);
    }
    Transaction *transaction = run->transaction;
    TRY(transaction_may_go_on(transaction) ? transaction_go_on(transaction)
                                           : transaction_commit(transaction));
    for (size_t i = 0; i < trainings->count; i++) training_note_outcome(&trainings->items[i]);
    return STATUS_OK;
}

// transact() would take STATUS_BUSY as a reason to try again.
static Status unless_turned_away(Job *job, Status status) {
    job->was_turned_away = status == STATUS_BUSY;
    return job->was_turned_away ? STATUS_UNAVAILABLE : status;
}

static Status run_on_device(Run *run, Cost *cost) {
    Job *job = run->job;
    Ticket *ticket = &job->ticket;
    Scheduler *scheduler = job_scheduler(job);
    TRY(unless_turned_away(job, scheduler_enter(scheduler, ticket, cost, clock_now())));
    run->workspace = job->context->tenant->device->workspaces[ticket->turn.lane];
    const Status status = launch(run);
    const Nanoseconds now = clock_now();
    if (status == STATUS_BAD_DATA) job->fault = run->workspace.lane->fault;
    scheduler_leave(scheduler, ticket, status == STATUS_OK && !job->profile.buffer ? cost : NULL,
                    now, job->completed + 1 == job->repeat);
    return status != STATUS_OK || job->trainings.count > 0 ? status
                                                           : ticket_check_quickly(ticket, now);
}

// Only a plan tells how long the run will be, and only the locks make a plan certain. So it is
// planned under them, and if it then has long to wait, it lets them go first.
static Status run_locked(Run *run) {
    Job *job = run->job;
    const bool changes = job_changes_state(job);
    TRY(job_plan_locked(job));
    job->must_compile =
        job->plan && !(kernel_set_is_ready(&job->plan->kernels) && job_find_prepared(job));
    if (job->must_compile) return fail(STATUS_UNAVAILABLE, "its kernels are not ready");
    Cost *cost = job_cost(job);
    job->must_be_admitted = run->may_unlock && track_of(cost_time(cost)) == TRACK_LONG &&
                            !scheduler_try_admit(job_scheduler(job), &job->ticket, cost);
    if (job->must_be_admitted) return fail(STATUS_BUSY, "the device is in use");
    TRY(prepare(run));
    run->transaction->has_sequel = job->completed + 1 < job->repeat;
    if (changes) TRY(transaction_prepare(run->transaction));
    TRY(run_on_device(run, cost));
    return changes ? commit(run) : STATUS_OK;
}

// The results and the transaction have references of their own.
static void release_memory(const Job *job) {
    const Binding *binding = &job->binding;
    for (size_t i = 0; i < binding->output_count; i++) {
        buffer_release(binding->buffers[i]);
        binding->buffers[i] = NULL;
    }
    for (size_t i = 0; !binding->function && i < binding->input_count; i++) {
        buffer_release(binding->inputs[i].snapshot);
        binding->inputs[i].snapshot = NULL;
    }
}

static Status run_once(Job *job, Transaction *transaction, bool may_unlock) {
    results_clear(&job->results);
    Status status = trainings_open_run(&job->trainings);
    if (status == STATUS_OK) status = run_locked(&(Run){job, transaction, may_unlock});
    release_memory(job);
    job_release_prepared(job);
    trainings_close_run(&job->trainings);
    return status;
}

static Status run_while_unopposed(Job *job, Transaction *transaction, bool may_unlock) {
    Status status = STATUS_OK;
    do {
        if (transaction->runs > 0) status = ticket_check(&job->ticket);
        if (status == STATUS_OK)
            status = run_once(job, transaction, may_unlock && transaction->runs == 0);
        job->completed += status == STATUS_OK;
    } while (status == STATUS_OK && transaction->runs > 0);
    const Status committed = transaction_commit_earlier_runs(transaction);
    job->completed -= transaction->runs;
    return committed == STATUS_OK ? status : committed;
}

static Status lock_and_run(Job *job, Transaction *transaction, bool may_unlock) {
    job->must_be_admitted = false;
    TRY(job_lock(job));
    transaction->stepped = (Slots){job->trainings.slots, job->trainings.count};
    transaction->consulted = (Slots){job->models.slots, job->models.count};
    transaction->claims = &job->binding.claims;
    const Status status = run_while_unopposed(job, transaction, may_unlock);
    job_unlock(job);
    return status;
}

// If it loses its turn to a wait for a lock, it keeps the locks next time, or it might never run.
Status job_run_some(Transaction *transaction, void *context) {
    Job *job = context;
    Scheduler *scheduler = job_scheduler(job);
    Status status = lock_and_run(job, transaction, true);
    if (job->must_be_admitted) {
        TRY(unless_turned_away(job, scheduler_admit(scheduler, &job->ticket, job_cost(job))));
        status = lock_and_run(job, transaction, false);
    }
    if (status != STATUS_BUSY) return status;
    // It will be tried again once a reader or a checkpoint is out of the way.
    scheduler_stand_by(scheduler, &job->ticket);
    TRY(ticket_check_quickly(&job->ticket, clock_now()));
    return status;
}
