// A call as the scheduler knows it: whose it is, how urgent, and whether it is still wanted.
#pragma once

#include "daemon/scheduler/policy.h"
#include "protocol/status.h"

#include <semaphore.h>

typedef struct Ticket Ticket;

// Figures for a tenant or a model. The scheduler writes them, and anyone may read them.
typedef struct {
    atomic_size_t queued;  // calls that are waiting now, for the device or a lock
    atomic_size_t running; // calls that are on the device now
    _Atomic Nanoseconds queue_time;
    _Atomic Nanoseconds device_time;
} Tally;

// A tenant's part of the scheduler. All but the tally is under the scheduler's mutex.
typedef struct {
    Share share;
    Tally tally;
    Ticket *tickets; // those that are listed, oldest first
    uint64_t last_number;
} Queue;

typedef enum { TICKET_UNLISTED, TICKET_QUEUED, TICKET_RUNNING } TicketState;

// Its owner sets what comes before `state`, and the turn's `flow` and `priority`, if it has any.
struct Ticket {
    Turn turn;
    Queue *queue;
    Tally *model_tally; // may be NULL
    const char *model;  // this and the next are for listings, and may be NULL
    const char *id;
    Nanoseconds arrival;
    Nanoseconds timeout; // from then; 0: none
    // Fails once nobody wants the answer. It may be NULL, and may make a system call.
    Status (*check_wanted)(void *client);
    void *client;
    // A listed ticket whose place in the list, number and cancellation it has whenever it is listed
    // itself. It may be NULL.
    Ticket *stands_for;
    Ticket *fellow; // the next member of its batch, for scheduler_set_fellows()

    TicketState state;
    uint64_t number; // among its tenant's, once it has been listed
    atomic_bool is_cancelled;
    Nanoseconds queue_time; // of all its runs so far
    Nanoseconds device_time;

    // The scheduler's own.
    Flow own_flow;
    Nanoseconds state_since;
    Nanoseconds elapsed; // on the device, in this run
    Nanoseconds counted; // of this run, in the tallies
    Nanoseconds slice_start;
    Nanoseconds slice_end;
    Nanoseconds wakes_at; // 0: it is not asleep
    bool starts_when_granted;
    bool is_signalled;
    atomic_bool is_granted;
    sem_t signal;
    Ticket *prev, *next;
    Ticket *next_signalled;
};

// Fails if it was cancelled (409) or its timeout has passed (408).
Status ticket_check_quickly(const Ticket *ticket, Nanoseconds now);
// The same, and if its client has left or the daemon is stopping. One thread at a time may ask.
Status ticket_check(const Ticket *ticket);

static inline Nanoseconds ticket_deadline(const Ticket *ticket) {
    return ticket->timeout > 0 ? ticket->arrival + ticket->timeout : NEVER;
}
