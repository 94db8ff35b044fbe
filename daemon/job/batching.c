#include "daemon/job/batching.h"

#include "daemon/job/batch_data.h"
#include "daemon/job/batchable.h"
#include "daemon/job/check.h"
#include "daemon/job/turn.h"
#include "kernels/math/scalar.h"

#include <stdlib.h>

// How often a waiting call asks whether it is still wanted.
#define WATCH_INTERVAL (20 * MILLISECOND)

// After that many splits, so many members are at fault that halving finds them sooner.
enum { MOST_SUSPECTS = 3 };

static const Inference *defaults_of(const Job *job) {
    return &job->invocation->function->signature.defaults;
}

// It has to bring data for the declared inputs, and for no other.
static bool may_join(const Invocation *invocation) {
    const Function *function = invocation->function;
    if (!function || function->batching.most_rows == 0) return false;
    const Inference *request = invocation->request;
    const Inference *defaults = &function->signature.defaults;
    if (request->store_count > 0 || invocation_wants_profile(invocation) ||
        request->options.repeat > 1 || defaults->options.repeat > 1 ||
        request->input_count != function->signature.declared_count)
        return false;
    for (size_t i = 0; i < request->input_count; i++) {
        const RequestInput *given = &request->inputs[i];
        if (given->source == SOURCE_RESIDENT ||
            !names_get(&function->signature.declared, given->name, NULL))
            return false;
    }
    return true;
}

Status batching_open(Job *job, Context *context, const Invocation *invocation,
                     size_t binary_bytes) {
    return (may_join(invocation) ? job_open_for_data : job_open)(job, context, invocation,
                                                                 binary_bytes);
}

static size_t rows_of(const Job *job) {
    const Input *input = job->binding.inputs;
    while (!input->declaration) input++;
    return job->binding.specs[input - job->binding.inputs].type.shape.dims[0];
}

static void count_execution(const Job *job, size_t rows, Nanoseconds input, Nanoseconds output) {
    const Nanoseconds phases[PHASE_COUNT] = {
        [PHASE_INPUT] = input, [PHASE_INFER] = job->ticket.device_time, [PHASE_OUTPUT] = output};
    statistics_add_execution(&job->invocation->version->statistics, rows, phases);
}

static void run_alone(Job *job) {
    outcome_capture(&job->outcome, job->binding.lacks_tensors ? job_complete(job) : STATUS_OK);
    if (job->outcome.status == STATUS_OK) job_run(job);
    const Function *function = job->invocation->function;
    if (job->outcome.status != STATUS_OK || !function || function->batching.most_rows == 0) return;
    job->batch_rows = rows_of(job);
    count_execution(job, job->batch_rows, 0, 0);
}

// Lists the feeds, and returns the rows that all have, or 0.
static size_t list_feeds(const Job *job, const Feed **feeds) {
    const size_t rows = job->feeds.items[0].input->type.shape.dims[0];
    for (const Feed *feed = job->feeds.items; feed < job->feeds.items + job->feeds.count; feed++) {
        const Input *input = feed->input;
        if (input->type.shape.dims[0] != rows || type_bytes(&input->type) == 0) return 0;
        feeds[input->declaration - defaults_of(job)->inputs] = feed;
    }
    return rows;
}

static bool opens_rightly(const Job *job, const Feed *feed, size_t length, Opening opening) {
    if (opening == OPENING_ANY || !feed->is_packed) return opening == OPENING_ANY;
    const ValueType *type = &feed->input->type;
    const char *data = feed_address(feed, job->feeds.packed);
    for (size_t at = 0; at < type->shape.dims[0] * length; at += length)
        if (!opening_allows(opening, datatype_is_float(type->datatype)
                                         ? load_double(data, type->datatype, at)
                                         : (double)load_integer(data, type->datatype, at)))
            return false;
    return true;
}

// 0 unless the call may be padded.
static size_t length_to_pad(const BatchedCall *call, const JoinSurvey *survey) {
    size_t length = 0;
    for (size_t i = 0; survey->longest > 0 && i < call->job->feeds.count; i++) {
        const int axis = survey->inputs[i].length_axis;
        if (axis == 0) continue;
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each declaration has a feed
        const size_t own = call->feeds[i]->input->type.shape.dims[axis];
        if ((length > 0 && own != length) || own > survey->longest ||
            !opens_rightly(call->job, call->feeds[i], own, survey->inputs[i].opening))
            return 0;
        length = own;
    }
    return length;
}

// Calls are joined within a power of two, so that a long one never makes short ones wait or pay
// for much more than their own.
static size_t class_of_length(const Job *job, size_t length) {
    size_t bound = length_that_is_short(job->context->tenant);
    while (bound < length) bound *= 2;
    return length > 0 ? bound : 0;
}

// What calls must agree on: all lengths but the rows' and one that is padded, the outputs, the
// priority and the models' versions. Returns its words.
static size_t write_key(const BatchedCall *call, size_t *key) {
    const Job *job = call->job;
    size_t *word = key;
    *word++ = job->ticket.turn.priority;
    *word++ = job->invocation->function->serial;
    *word++ = job->invocation->linkage->stamp;
    const JoinSurvey *survey = job->invocation->function->survey;
    *word++ = class_of_length(job, call->length);
    for (size_t i = 0; i < job->feeds.count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each declaration has a feed
        const Shape *shape = &call->feeds[i]->input->type.shape;
        for (int d = 1; d < shape->rank; d++)
            *word++ = call->length > 0 && d == survey->inputs[i].length_axis ? 0 : shape->dims[d];
    }
    for (size_t i = 0; i < job->binding.returned_count; i++)
        names_get(&job->invocation->function->signature.offered, job->binding.returned[i].name,
                  word++);
    return (size_t)(word - key);
}

static void set_members(const BatchedCall *leader, TicketState state) {
    Ticket *first = NULL;
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        Ticket *ticket = &call_of(member)->job->ticket;
        ticket->fellow = first;
        first = ticket;
    }
    scheduler_set_fellows(job_scheduler(leader->job), first, state);
}

static Status hand_out(const Batch *batch, const BatchedCall *leader, Nanoseconds input) {
    const Ticket *ticket = &batch->job.ticket;
    const Nanoseconds computed = clock_now();
    TRY(batch_share_results(batch, leader));
    set_members(leader, TICKET_UNLISTED);
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        Job *job = call_of(member)->job;
        job->batch_rows = batch->rows;
        job->ticket.queue_time += ticket->queue_time;
        job->ticket.device_time =
            ticket->device_time * (Nanoseconds)member->rows / (Nanoseconds)batch->rows;
        if (job->context->session) job->context->session->device_time += job->ticket.device_time;
    }
    count_execution(&batch->job, batch->rows, input, clock_now() - computed);
    return STATUS_OK;
}

// The batch takes the leader's place in the list of requests, so it ends if that is cancelled.
static Status take_over(Batch *batch, const BatchedCall *leader) {
    set_members(leader, TICKET_RUNNING);
    batch->job.ticket.stands_for = &leader->job->ticket;
    return ticket_check_quickly(&leader->job->ticket, clock_now());
}

static Status run_together(Batch *batch, BatchQueue *queue, BatchedCall *leader) {
    const Nanoseconds start = clock_now();
    TRY(batch_open(batch, leader, queue->most_rows));
    TRY(take_over(batch, leader));
    const Nanoseconds joined = clock_now();
    batch_queue_let_go(queue, &leader->member);
    const Status status = batch_run(batch);
    batch_queue_hold(queue, &leader->member);
    return status == STATUS_OK ? hand_out(batch, leader, joined - start) : status;
}

// Sets one call apart, or with none every other one.
static void split(BatchQueue *queue, BatchedCall *leader, const BatchedCall *apart) {
    bool is_odd = false;
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        member->is_marked = apart ? member == &apart->member : is_odd;
        is_odd = !is_odd;
    }
    batch_queue_split(queue, &leader->member);
}

// Returns whether the leader, and all who are still with it, have their outcomes.
static bool settle(BatchQueue *queue, BatchedCall *leader, const Batch *batch, Status status) {
    switch (status) {
    case STATUS_OK: return true;
    case STATUS_CANCELLED:
    case STATUS_TIMEOUT: // the batch ran as the leader's request, which has ended
        split(queue, leader, leader);
        outcome_capture(&leader->job->outcome, status);
        return true;
    case STATUS_BUSY:
    case STATUS_FORBIDDEN:
    case STATUS_UNAVAILABLE:
    case STATUS_DEVICE_FAILED:
        for (BatchMember *member = leader->member.batch; member; member = member->next)
            outcome_capture(&call_of(member)->job->outcome, status);
        return true;
    default:
        split(queue, leader,
              leader->member.splits < MOST_SUSPECTS ? batch_suspect(batch, leader) : NULL);
        return false;
    }
}

// Returns whether the leader was left alone, and has run so.
static bool lead(BatchQueue *queue, BatchedCall *leader) {
    for (bool is_settled = false; !is_settled;) {
        if (!leader->member.batch->next) {
            run_alone(leader->job);
            batch_queue_finish(queue, &leader->member);
            return true;
        }
        Batch batch = {0};
        is_settled = settle(queue, leader, &batch, run_together(&batch, queue, leader));
        if (is_settled) batch_queue_finish(queue, &leader->member);
        batch_close(&batch);
    }
    return false;
}

static Status check_queue_has_room(const Job *job) {
    const size_t queued = job->ticket.queue->tally.queued;
    if (queued < job_scheduler(job)->most_waiting) return STATUS_OK;
    return fail(STATUS_BUSY, "this tenant has %zu calls waiting (--max-queue)", queued);
}

// Fails only once the call has left the queue.
static Status await_turn(BatchQueue *queue, BatchedCall *call, BatchTurn *turn) {
    BatchMember *member = &call->member;
    for (Status wanted = STATUS_OK;;) {
        const Nanoseconds soon = clock_now() + (wanted == STATUS_OK ? WATCH_INTERVAL : MILLISECOND);
        const bool ends_sooner = wanted == STATUS_OK && member->deadline < soon;
        *turn = batch_queue_wait(queue, member, ends_sooner ? member->deadline : soon);
        if (*turn != BATCH_WAIT) return STATUS_OK;
        if (wanted == STATUS_OK) wanted = ticket_check(&call->job->ticket);
        if (wanted != STATUS_OK && batch_queue_leave(queue, member)) return wanted;
    }
}

static Status take_turn(BatchQueue *queue, BatchedCall *call) {
    Job *job = call->job;
    BatchTurn turn = BATCH_LEAD;
    if (!batch_queue_lead_alone(queue, &call->member)) {
        TRY(check_queue_has_room(job));
        scheduler_stand_by(job_scheduler(job), &job->ticket);
        TRY(batch_queue_join(queue, &call->member));
        TRY(await_turn(queue, call, &turn));
    }
    const bool ran_alone = turn == BATCH_LEAD && lead(queue, call);
    TRY(outcome_report(&job->outcome));
    if (ran_alone) return STATUS_OK;
    TRY(ticket_check_quickly(&job->ticket, clock_now()));
    job->completed = 1;
    return results_deliver(&job->results);
}

// A program that was stored before the daemon started has none yet.
static Status take_survey(const Job *job) {
    Job trial = {0};
    Status status = job_bind(&trial, job->context, job->invocation);
    if (status == STATUS_OK) status = check_inputs(&trial.binding, &trial.trainings, false);
    if (status == STATUS_OK) status = batchable_survey(&trial.binding);
    job_close(&trial);
    return status;
}

static Status join_or_run_alone(BatchedCall *call, size_t *key) {
    Job *job = call->job;
    BatchQueue *queue = &job->invocation->version->batch_queue;
    if (!call->feeds || !key) return fail_out_of_host_memory();
    TRY(feeds_finish(&job->feeds));
    const size_t rows = list_feeds(job, call->feeds);
    if (rows == 0 || rows >= queue->most_rows) {
        run_alone(job);
        return outcome_report(&job->outcome);
    }
    if (!job->invocation->function->survey) TRY(take_survey(job));
    call->length = length_to_pad(call, job->invocation->function->survey);
    call->member = (BatchMember){key, write_key(call, key) * sizeof *key, rows, clock_now(),
                                 ticket_deadline(&job->ticket)};
    return take_turn(queue, call);
}

void batching_run(Job *job) {
    if (!job->binding.lacks_tensors) {
        run_alone(job);
    } else {
        BatchedCall call = {.job = job, (const Feed **)calloc(job->feeds.count, sizeof(Feed *))};
        size_t *key =
            calloc(4 + job->feeds.count * MAX_RANK + job->binding.returned_count, sizeof *key);
        outcome_capture(&job->outcome, join_or_run_alone(&call, key));
        scheduler_forget(job_scheduler(job), &job->ticket);
        free(key);
        free((void *)call.feeds);
    }
    if (job->outcome.status == STATUS_OK && job->batch_rows > 0)
        job->invocation->version->statistics.batches->rows += (int64_t)rows_of(job);
}
