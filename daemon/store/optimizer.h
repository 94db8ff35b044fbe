// An optimizer. Its write lock guards all of it. What a GET shows (the definition's settings and
// names, and `shown`) changes under the table's mutex too.
#pragma once

#include "daemon/store/context.h"
#include "daemon/store/definition.h"
#include "daemon/store/round.h"

enum { KEPT_LOSSES = 64 };

typedef struct {
    int64_t step;
    double value;
} NotedLoss;

// The latest losses that it minimized, as a ring. They are for show, and no checkpoint keeps them.
typedef struct {
    NotedLoss items[KEPT_LOSSES];
    size_t count; // of all that were noted
} Losses;

typedef struct {
    int64_t step;
    size_t pending;
    Losses losses;
} Progress;

struct Optimizer {
    Slot slot;
    Definition definition;
    int64_t step;
    uint64_t restarts; // resets and deletes, which waiters watch for
    Round *round;      // NULL unless submissions are pending
    Losses losses;
    atomic_size_t state_bytes;
    bool is_exported; // as a whole
    _Atomic Nanoseconds device_time;
    Progress shown; // it lags while runs of a `repeat` have yet to reach the log
};

// Gradients that either join the round or, with all of the round's, move the parameters.
typedef struct {
    Optimizer *optimizer;
    bool takes_step;
    Param **params; // those that move, or else those that have a gradient
    size_t param_count;
    const UpdateSettings *groups; // each group's, for this step
    bool has_loss;
    double loss;

    // Its owner frees these afterwards, when they may be the optimizer's former ones.
    Round *round;        // a new one, for the first submission
    StepOptions options; // for the round to keep
    Worker *worker;      // enrolled in the round, and to be withdrawn if it is still here
} Submission;

Status optimizer_open(Tenant *tenant, const char *name, Optimizer **optimizer);
Status optimizer_check_exists(const Optimizer *optimizer);

// Zero does not wait.
typedef struct {
    int64_t step;
    Nanoseconds timeout;
} StepWait;

// Waits until the step is reached, the time is up or nobody wants the answer. The table's mutex is
// held, and the slot pinned.
Status optimizer_await_step(const Context *context, const Optimizer *optimizer, StepWait wait);

void optimizer_empty(Slot *slot);

static inline size_t optimizer_pending(const Optimizer *optimizer) {
    return optimizer->round ? optimizer->round->submissions : 0;
}
