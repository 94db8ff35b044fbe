// Lets a snapshot see one tenant's state at a moment between transactions, while making none of
// them wait for another.
//
// Two things must not overlap a snapshot. A commit is brief, so it waits while one is taken. A
// write in place may last as long as the program that it ends, so there the snapshot does the
// waiting, and meanwhile admits no more: whoever is turned away writes to a copy instead.
#pragma once

#include "daemon/system/clock.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    size_t writers;
    size_t committers;
    enum { GATE_OPEN, GATE_AWAITING_WRITERS, GATE_CLOSED } state;
} Gate;

void gate_init(Gate *gate);

// False if a snapshot is waiting or being taken.
bool gate_begin_write(Gate *gate);
void gate_end_write(Gate *gate);

void gate_begin_commit(Gate *gate);
void gate_end_commit(Gate *gate);

bool gate_is_open(Gate *gate);
bool gate_is_empty(Gate *gate);

// For one thread at a time, which is outside the gate and has no loan of a buffer. False if a write
// outlasts the deadline: the gate then still admits no other, so that a later call succeeds.
bool gate_close(Gate *gate, Nanoseconds deadline);
void gate_open(Gate *gate);
