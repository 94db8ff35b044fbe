// The policy, for threads. There is no thread of its own: whoever changes something lets the next
// turns go, and those who wait look at their own clients now and then.
//
//     if (!scheduler_try_admit(...)) {          // for long work, which should wait with no locks
//         ... unlock ...
//         TRY(scheduler_admit(scheduler, &ticket, cost));
//         ... lock ...
//     }
//     TRY(scheduler_enter(scheduler, &ticket, cost, now));  // ticket.turn.lane is now the caller's
//     ... between segments: if (scheduler_slice_is_over(...)) TRY(scheduler_yield(...)) ...
//     scheduler_leave(scheduler, &ticket, cost, now, is_last);
//     scheduler_forget(scheduler, &ticket);     // whatever happened
//
// On an idle device that takes the mutex twice, and nothing else. Each call that waits fails as
// ticket_check() does, or with STATUS_BUSY.
#pragma once

#include "daemon/scheduler/ticket.h"

#include <pthread.h>

typedef struct {
    pthread_mutex_t mutex;
    Policy policy;
    size_t most_waiting; // of each tenant
    Ticket *signalled;   // to be woken once the mutex is free
    atomic_bool long_work_waits;
} Scheduler;

void scheduler_init(Scheduler *scheduler);
void queue_init(Queue *queue);
void scheduler_set_weight(Scheduler *scheduler, Queue *queue, double weight);

// Shows it as queued, and lets it be cancelled, while it waits for something else than the device.
// It gives up any room that it was admitted to.
void scheduler_stand_by(Scheduler *scheduler, Ticket *ticket);
// For a ticket and its fellows, which another's work carries: shows them as running, or not at all.
void scheduler_set_fellows(Scheduler *scheduler, Ticket *first, TicketState state);
// Each keeps room for it, but only for a moment.
bool scheduler_try_admit(Scheduler *scheduler, Ticket *ticket, const Cost *cost);
Status scheduler_admit(Scheduler *scheduler, Ticket *ticket, const Cost *cost);

// Waits unless it has been admitted. If it succeeds, scheduler_leave() must follow.
Status scheduler_enter(Scheduler *scheduler, Ticket *ticket, const Cost *cost, Nanoseconds now);
// With nothing left on the device: lets work that is owed it go first. After a failure it may only
// leave.
Status scheduler_yield(Scheduler *scheduler, Ticket *ticket);
// Brings a long run's device time up to date.
void scheduler_note_progress(Scheduler *scheduler, Ticket *ticket, Nanoseconds now);
// `measured` learns how long the run took, unless it is NULL. `is_last` forgets it too.
void scheduler_leave(Scheduler *scheduler, Ticket *ticket, Cost *measured, Nanoseconds now,
                     bool is_last);
void scheduler_forget(Scheduler *scheduler, Ticket *ticket);

// It runs under the mutex, for each listed ticket, oldest first.
typedef void TicketVisitor(void *context, const Ticket *ticket);
void scheduler_visit(Scheduler *scheduler, const Queue *queue, TicketVisitor *visit, void *context);
// Whether there is such a ticket. It ends at its next check, if there is one.
bool scheduler_cancel(Scheduler *scheduler, const Queue *queue, uint64_t number);

// Whether a running ticket should yield.
static inline bool scheduler_slice_is_over(const Scheduler *scheduler, const Ticket *ticket,
                                           Nanoseconds now) {
    return now >= ticket->slice_end &&
           atomic_load_explicit(&scheduler->long_work_waits, memory_order_relaxed);
}
