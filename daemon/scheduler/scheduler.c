#include "daemon/scheduler/scheduler.h"

#include "protocol/util.h"

#include <utlist.h>

// ThreadSanitizer knows sem_post(), and not sem_clockwait().
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define NOTE_SIGNAL_TAKEN(semaphore) __tsan_acquire(semaphore)
#else
#define NOTE_SIGNAL_TAKEN(semaphore) (void)(semaphore)
#endif

#define CLIENT_CHECK_INTERVAL (50 * MILLISECOND)
#define HELD_CHECK_INTERVAL (250 * MICROSECOND)

// Beside the limit on their number, so many calls may not wait for so much work.
enum { MANY_WAITING = 256 };
#define LONGEST_QUEUE (60 * SECOND)

// For a figure that is written only under the mutex.
#define ADD(figure, amount)                                                                        \
    atomic_store_explicit(&(figure),                                                               \
                          atomic_load_explicit(&(figure), memory_order_relaxed) + (amount),        \
                          memory_order_relaxed)

void scheduler_init(Scheduler *scheduler) {
    *scheduler = (Scheduler){PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .most_waiting = SIZE_MAX};
    policy_init(&scheduler->policy);
}

void queue_init(Queue *queue) {
    *queue = (Queue){.share.weight = 1};
}

static Ticket *ticket_of(Turn *turn) {
    return (Ticket *)turn;
}

static void count(Tally *tally, TicketState state, size_t change) {
    if (tally && state == TICKET_QUEUED) ADD(tally->queued, change);
    if (tally && state == TICKET_RUNNING) ADD(tally->running, change);
}

static void change_state(Ticket *ticket, TicketState state, Nanoseconds now) {
    Queue *queue = ticket->queue;
    const bool has_waited = ticket->state == TICKET_QUEUED && now > ticket->state_since;
    const Nanoseconds waited = has_waited ? now - ticket->state_since : 0;
    Tally *const tallies[] = {&queue->tally, ticket->model_tally};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        count(tallies[i], ticket->state, SIZE_MAX);
        count(tallies[i], state, 1);
        if (tallies[i] && has_waited) ADD(tallies[i]->queue_time, waited);
    }
    ticket->queue_time += waited;
    ticket->state = state;
    ticket->state_since = now;
}

static void replace_listed(Ticket *listed, Ticket *successor) {
    DL_REPLACE_ELEM(listed->queue->tickets, listed, successor);
    successor->number = listed->number;
    if (listed->is_cancelled) successor->is_cancelled = true;
}

static void list(Ticket *ticket, Nanoseconds now) {
    if (ticket->stands_for) {
        replace_listed(ticket->stands_for, ticket);
        change_state(ticket->stands_for, TICKET_UNLISTED, now);
    } else {
        DL_APPEND(ticket->queue->tickets, ticket);
        if (ticket->number == 0) ticket->number = ++ticket->queue->last_number;
    }
}

static void unlist(Ticket *ticket, Nanoseconds now) {
    if (ticket->stands_for) {
        replace_listed(ticket, ticket->stands_for);
        change_state(ticket->stands_for, TICKET_RUNNING, now);
    } else {
        DL_DELETE(ticket->queue->tickets, ticket);
    }
}

static void set_state(Ticket *ticket, TicketState state, Nanoseconds now) {
    if (state == ticket->state) return;
    if (ticket->state == TICKET_UNLISTED) list(ticket, now);
    if (state == TICKET_UNLISTED) unlist(ticket, now);
    change_state(ticket, state, now);
}

// A sleeper is signalled once at most, and does not go on without taking the signal.
static void signal_later(Scheduler *scheduler, Ticket *ticket) {
    if (ticket->wakes_at == 0 || ticket->is_signalled) return;
    ticket->is_signalled = true;
    LL_PREPEND2(scheduler->signalled, ticket, next_signalled);
}

static void lock(Scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->mutex);
}

static void unlock(Scheduler *scheduler) {
    Ticket *ticket = scheduler->signalled;
    if (ticket) scheduler->signalled = NULL;
    pthread_mutex_unlock(&scheduler->mutex);
    for (Ticket *next = NULL; ticket; ticket = next) {
        next = ticket->next_signalled;
        sem_post(&ticket->signal);
    }
}

static void start(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    policy_start(&scheduler->policy, &ticket->turn, now);
    set_state(ticket, TICKET_RUNNING, now);
}

static void dispatch(Scheduler *scheduler, Nanoseconds now) {
    Policy *policy = &scheduler->policy;
    for (Turn *turn = NULL; (turn = policy_grant(policy, now));) {
        Ticket *ticket = ticket_of(turn);
        if (ticket->starts_when_granted) start(scheduler, ticket, now);
        signal_later(scheduler, ticket);
        atomic_store_explicit(&ticket->is_granted, true, memory_order_release);
    }
    if (policy->held && ticket_of(policy->held)->wakes_at > now + 2 * HELD_CHECK_INTERVAL)
        signal_later(scheduler, ticket_of(policy->held));
    const bool long_work_waits = policy->tracks[TRACK_LONG].waiting > 0;
    if (long_work_waits != atomic_load_explicit(&scheduler->long_work_waits, memory_order_relaxed))
        atomic_store_explicit(&scheduler->long_work_waits, long_work_waits, memory_order_relaxed);
}

// With the mutex held.
static void give_up_turn(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    if (ticket->turn.state == TURN_NONE) return;
    policy_end(&scheduler->policy, &ticket->turn, now, ticket->elapsed);
    dispatch(scheduler, now);
}

static bool is_granted(const Ticket *ticket) {
    return atomic_load_explicit(&ticket->is_granted, memory_order_acquire);
}

static bool ask(Scheduler *scheduler, Ticket *ticket, const Cost *cost, bool starts,
                Nanoseconds now) {
    Turn *turn = &ticket->turn;
    turn->share = &ticket->queue->share;
    if (!turn->flow) turn->flow = &ticket->own_flow;
    turn->cost = cost_time(cost);
    turn->load = cost_load(cost);
    ticket->starts_when_granted = starts;
    ticket->wakes_at = ticket->elapsed = ticket->counted = 0;
    atomic_store_explicit(&ticket->is_granted, false, memory_order_relaxed);
    policy_ask(&scheduler->policy, turn, now);
    dispatch(scheduler, now);
    if (turn->state != TURN_RUNNING) set_state(ticket, TICKET_QUEUED, now);
    return is_granted(ticket);
}

static void take_signal(Ticket *ticket) {
    while (sem_wait(&ticket->signal) != 0) continue; // interrupted
}

// The mutex is held before and after, unless it returns true, which says that the turn has come.
static bool sleep_once(Scheduler *scheduler, Ticket *ticket, Nanoseconds until) {
    const struct timespec time = clock_timespec(until);
    ticket->wakes_at = until;
    ticket->is_signalled = false;
    unlock(scheduler);
    const bool was_signalled = sem_clockwait(&ticket->signal, CLOCK_MONOTONIC, &time) == 0;
    if (was_signalled) NOTE_SIGNAL_TAKEN(&ticket->signal);
    if (was_signalled && is_granted(ticket)) return true;
    lock(scheduler);
    ticket->wakes_at = 0;
    if (!was_signalled && ticket->is_signalled) take_signal(ticket);
    return false;
}

static Nanoseconds earlier(Nanoseconds a, Nanoseconds b) {
    return a < b ? a : b;
}

static void review(Scheduler *scheduler, Nanoseconds now) {
    for (Turn *stalled = NULL; (stalled = policy_find_stalled(&scheduler->policy, now));)
        policy_withdraw(&scheduler->policy, stalled);
    dispatch(scheduler, now);
}

// Releases the mutex. The turn is left as it is, whatever the result.
static Status await_grant(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    Nanoseconds next_check = now + CLIENT_CHECK_INTERVAL;
    Status status = ticket_check_quickly(ticket, now);
    sem_init(&ticket->signal, 0, 0);
    while (status == STATUS_OK && !is_granted(ticket)) {
        const bool is_held = scheduler->policy.held == &ticket->turn;
        const Nanoseconds until = is_held ? now + HELD_CHECK_INTERVAL : next_check;
        if (sleep_once(scheduler, ticket, earlier(until, ticket_deadline(ticket))))
            return STATUS_OK;
        now = clock_now();
        review(scheduler, now);
        status = ticket_check_quickly(ticket, now);
        if (status != STATUS_OK || now < next_check) continue;
        unlock(scheduler);
        status = ticket_check(ticket);
        lock(scheduler);
        next_check = now + CLIENT_CHECK_INTERVAL;
    }
    unlock(scheduler);
    return status;
}

// Work that has begun is not refused.
static Status check_room(const Scheduler *scheduler, const Ticket *ticket) {
    const Share *share = &ticket->queue->share;
    const size_t others = share->waiting - 1;
    if (ticket->device_time > 0) return STATUS_OK;
    if (others >= scheduler->most_waiting)
        return fail(STATUS_BUSY, "this tenant has %zu calls waiting (--max-queue)", others);
    if (others >= MANY_WAITING && ticket->turn.track == TRACK_LONG &&
        share->waiting_time > LONGEST_QUEUE)
        return fail(STATUS_BUSY, "this tenant has %zu calls waiting, with over a minute of work",
                    others);
    return STATUS_OK;
}

// For a ticket that has asked in vain. Releases the mutex, and after a failure it has no turn.
static Status wait_in_queue(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    const bool is_long = ticket->turn.track == TRACK_LONG;
    Status status = check_room(scheduler, ticket);
    if (status == STATUS_OK) {
        status = await_grant(scheduler, ticket, now);
        if (status == STATUS_OK)
            status = is_long ? ticket_check(ticket) : ticket_check_quickly(ticket, clock_now());
        if (status == STATUS_OK) return STATUS_OK;
        lock(scheduler);
    }
    now = clock_now();
    give_up_turn(scheduler, ticket, now);
    set_state(ticket, TICKET_QUEUED, now);
    unlock(scheduler);
    return status;
}

void scheduler_set_weight(Scheduler *scheduler, Queue *queue, double weight) {
    lock(scheduler);
    policy_set_weight(&scheduler->policy, &queue->share, weight);
    unlock(scheduler);
}

static void set_aside(Scheduler *scheduler, Ticket *ticket, TicketState state) {
    const Nanoseconds now = clock_now();
    lock(scheduler);
    give_up_turn(scheduler, ticket, now);
    set_state(ticket, state, now);
    unlock(scheduler);
}

void scheduler_stand_by(Scheduler *scheduler, Ticket *ticket) {
    set_aside(scheduler, ticket, TICKET_QUEUED);
}

void scheduler_set_fellows(Scheduler *scheduler, Ticket *first, TicketState state) {
    const Nanoseconds now = clock_now();
    lock(scheduler);
    for (Ticket *ticket = first; ticket; ticket = ticket->fellow) {
        give_up_turn(scheduler, ticket, now);
        set_state(ticket, state, now);
    }
    unlock(scheduler);
}

void scheduler_forget(Scheduler *scheduler, Ticket *ticket) {
    if (ticket->state != TICKET_UNLISTED) set_aside(scheduler, ticket, TICKET_UNLISTED);
}

bool scheduler_try_admit(Scheduler *scheduler, Ticket *ticket, const Cost *cost) {
    const Nanoseconds now = clock_now();
    lock(scheduler);
    const bool is_admitted =
        ticket->turn.state == TURN_GRANTED || ask(scheduler, ticket, cost, false, now);
    if (!is_admitted) policy_withdraw(&scheduler->policy, &ticket->turn);
    if (!is_admitted) dispatch(scheduler, now);
    unlock(scheduler);
    return is_admitted;
}

Status scheduler_admit(Scheduler *scheduler, Ticket *ticket, const Cost *cost) {
    const Nanoseconds now = clock_now();
    lock(scheduler);
    if (ticket->turn.state != TURN_GRANTED && !ask(scheduler, ticket, cost, false, now))
        return wait_in_queue(scheduler, ticket, now);
    unlock(scheduler);
    return STATUS_OK;
}

static void begin_slice(Ticket *ticket, Nanoseconds now) {
    ticket->slice_start = now;
    ticket->slice_end = ticket->turn.track == TRACK_LONG ? now + SLICE : NEVER;
}

// A short turn starts once its thread is awake, or a tenant that gets the device in bursts would be
// charged for waking in each. A tiny one is not worth taking the mutex again.
static Status start_after_waiting(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    const bool starts_itself =
        ticket->turn.track == TRACK_SHORT && ticket->turn.cost >= LONGEST_TINY;
    ticket->starts_when_granted = !starts_itself;
    TRY(wait_in_queue(scheduler, ticket, now));
    if (!starts_itself) return STATUS_OK;
    lock(scheduler);
    start(scheduler, ticket, clock_now());
    unlock(scheduler);
    return STATUS_OK;
}

Status scheduler_enter(Scheduler *scheduler, Ticket *ticket, const Cost *cost, Nanoseconds now) {
    Turn *turn = &ticket->turn;
    TRY(ticket_check_quickly(ticket, now));
    lock(scheduler);
    // Its tensors may have been replaced by others since it was admitted.
    if (turn->state == TURN_GRANTED && turn->track != track_of(cost_time(cost)))
        policy_withdraw(&scheduler->policy, turn);
    if (turn->state == TURN_GRANTED) start(scheduler, ticket, now);
    if (turn->state == TURN_RUNNING || ask(scheduler, ticket, cost, true, now)) {
        unlock(scheduler);
    } else {
        TRY(start_after_waiting(scheduler, ticket, now));
        now = clock_now();
    }
    begin_slice(ticket, now);
    return STATUS_OK;
}

Status scheduler_yield(Scheduler *scheduler, Ticket *ticket) {
    const Nanoseconds now = clock_now();
    lock(scheduler);
    ticket->elapsed += now - ticket->slice_start;
    ticket->starts_when_granted = true;
    ticket->wakes_at = 0;
    atomic_store_explicit(&ticket->is_granted, false, memory_order_relaxed);
    policy_offer(&scheduler->policy, &ticket->turn, now);
    dispatch(scheduler, now);
    if (!is_granted(ticket)) set_state(ticket, TICKET_QUEUED, now);
    const Status status = await_grant(scheduler, ticket, now);
    begin_slice(ticket, clock_now());
    return status;
}

static void count_device_time(Ticket *ticket) {
    const Nanoseconds more = ticket->turn.ran - ticket->counted;
    if (more <= 0) return;
    ticket->counted += more;
    ticket->device_time += more;
    ADD(ticket->queue->tally.device_time, more);
    if (ticket->model_tally) ADD(ticket->model_tally->device_time, more);
}

void scheduler_note_progress(Scheduler *scheduler, Ticket *ticket, Nanoseconds now) {
    lock(scheduler);
    dispatch(scheduler, now);
    count_device_time(ticket);
    unlock(scheduler);
}

void scheduler_leave(Scheduler *scheduler, Ticket *ticket, Cost *measured, Nanoseconds now,
                     bool is_last) {
    Turn *turn = &ticket->turn;
    lock(scheduler);
    ticket->elapsed += now - ticket->slice_start;
    give_up_turn(scheduler, ticket, now);
    count_device_time(ticket);
    if (is_last) set_state(ticket, TICKET_UNLISTED, now);
    unlock(scheduler);
    if (measured) cost_measure(measured, ticket->elapsed, turn->ran);
}

void scheduler_visit(Scheduler *scheduler, const Queue *queue, TicketVisitor *visit,
                     void *context) {
    lock(scheduler);
    for (const Ticket *ticket = queue->tickets; ticket; ticket = ticket->next)
        visit(context, ticket);
    unlock(scheduler);
}

bool scheduler_cancel(Scheduler *scheduler, const Queue *queue, uint64_t number) {
    lock(scheduler);
    Ticket *ticket = queue->tickets;
    while (ticket && ticket->number != number) ticket = ticket->next;
    if (ticket) ticket->is_cancelled = true;
    if (ticket && ticket->turn.state == TURN_WAITING) signal_later(scheduler, ticket);
    unlock(scheduler);
    return ticket != NULL;
}
