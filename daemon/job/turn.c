#include "daemon/job/turn.h"

#include "daemon/job/model_locks.h"
#include "daemon/runtime/guess.h"

#define CHECK_INTERVAL (5 * MILLISECOND)

void job_open_ticket(Job *job) {
    const Context *context = job->context;
    const Invocation *invocation = job->invocation;
    const Function *function = invocation->function;
    Ticket *ticket = &job->ticket;
    ticket->turn.flow = context->flow;
    ticket->queue = &context->tenant->queue;
    ticket->model_tally = invocation->tally;
    ticket->model = invocation->model;
    ticket->id = invocation->id;
    ticket->arrival = context->arrival;
    ticket->check_wanted = context->check_wanted;
    ticket->client = context->client;
    // The daemon's own work, such as a replay of the log, has no deadline.
    if (context->arrival == 0) return;
    const Urgency *given = &invocation->request->urgency;
    const Urgency *usual =
        function && function->is_stored ? &function->signature.defaults.urgency : given;
    ticket->turn.priority = given->priority ? given->priority : usual->priority;
    const uint64_t microseconds = given->timeout ? given->timeout : usual->timeout;
    ticket->timeout =
        microseconds < NEVER / 2 / MICROSECOND ? (Nanoseconds)microseconds * MICROSECOND : 0;
}

// Whoever holds the lock may need the room that this job was given.
static Status stand_by(void *context) {
    Job *job = context;
    scheduler_stand_by(job_scheduler(job), &job->ticket);
    return ticket_check_quickly(&job->ticket, clock_now());
}

static Status check_wanted(void *job) {
    return ticket_check(&((Job *)job)->ticket);
}

static void unlock_optimizers(const Job *job, size_t count) {
    for (size_t i = 0; i < count; i++) slot_unlock(job->trainings.slots[i]);
}

Status job_lock(Job *job) {
    const Patience patience = {stand_by, check_wanted, job};
    const Trainings *trainings = &job->trainings;
    TRY(job_lock_models(job, &patience));
    Status status = STATUS_OK;
    size_t locked = 0;
    while (status == STATUS_OK && locked < trainings->count) {
        status = slot_lock_patiently(trainings->slots[locked], ACCESS_WRITE, &patience);
        locked += status == STATUS_OK;
    }
    if (status == STATUS_OK) status = trainings_check_exist(trainings);
    if (status == STATUS_OK) status = trainings_claim(trainings, &job->binding);
    if (status == STATUS_OK) status = claims_lock_patiently(&job->binding.claims, &patience);
    if (status != STATUS_OK) unlock_optimizers(job, locked);
    if (status != STATUS_OK) model_claims_unlock(&job->models);
    return status;
}

void job_unlock(Job *job) {
    claims_unlock(&job->binding.claims);
    trainings_unlock(&job->trainings);
    model_claims_unlock(&job->models);
}

Cost *job_cost(Job *job) {
    if (job->plan) return &job->plan->cost;
    if (cost_load(&job->step_cost) > 0) return &job->step_cost;
    const Binding *binding = &job->binding;
    size_t elements = 0;
    for (size_t i = 0; i < binding->input_count; i++)
        elements += shape_count(&binding->inputs[i].type.shape);
    if (job->invocation->is_flush)
        elements = job->trainings.items->optimizer->definition.sum_bytes / sizeof(float);
    guess_set_cost(guess_update(elements, job->context->tenant->device->backend), &job->step_cost);
    return &job->step_cost;
}

static bool is_due(void *context) {
    Watch *watch = context;
    Ticket *ticket = &watch->job->ticket;
    const Nanoseconds now = clock_now();
    if (watch->status == STATUS_OK && now >= watch->next_check) {
        scheduler_note_progress(job_scheduler(watch->job), ticket, now);
        watch->status = ticket_check(ticket);
        watch->next_check = now + CHECK_INTERVAL;
    }
    return watch->status != STATUS_OK ||
           scheduler_slice_is_over(job_scheduler(watch->job), ticket, now);
}

static Status attend(void *context) {
    Watch *watch = context;
    if (watch->status == STATUS_OK)
        watch->status = scheduler_yield(job_scheduler(watch->job), &watch->job->ticket);
    return watch->status;
}

void watch_open(Watch *watch, Job *job, Nanoseconds now) {
    *watch = (Watch){{is_due, attend, watch}, job, now + CHECK_INTERVAL};
}
