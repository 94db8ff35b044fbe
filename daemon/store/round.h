// The submissions that `accumulate` has not applied yet. Its optimizer's lock guards it.
#pragma once

#include "daemon/command/step_options.h"
#include "daemon/store/buffer.h"

typedef struct Worker Worker;

struct Worker {
    UT_hash_handle hh;
    Worker *next;
    char name[];
};

typedef struct {
    Tenant *tenant;
    size_t submissions;
    Buffer *sums;        // of each parameter's gradients
    StepOptions options; // the first submission's scale and the last one's settings, for a flush
    Worker *workers;     // those that have submitted
    Worker *enrolled;    // the same by name, and one whose submission is under way
    size_t charged;
} Round;

// With sums of 0. Destroy the round whatever the result.
Status round_create(Tenant *tenant, size_t sum_bytes, Round **round);
// Takes NULL.
void round_destroy(Round *round);

// Before it takes that many more workers, and these options.
Status round_make_room(Round *round, size_t workers, const StepOptions *options);

// `round` may be NULL.
bool round_has_worker(const Round *round, const char *name);
// The worker is the round's to free, unless it is withdrawn. It joins `workers` with its
// submission.
Status round_enrol(Round *round, const char *name, Worker **worker);
void round_withdraw(Round *round, Worker *worker);
