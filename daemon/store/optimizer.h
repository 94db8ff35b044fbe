// An optimizer's state. Its write lock guards all of it. What a GET shows (the definition's
// settings and names, `step`, `round.submissions` and `losses`) changes under the table's mutex
// too.
#pragma once

#include "daemon/store/resident.h"
#include "daemon/store/settings.h"
#include "protocol/text.h"

#include <jansson.h>

// A parameter of an optimizer. The tensor cannot be deleted or reshaped meanwhile.
typedef struct {
    Resident *tensor;
    size_t group;
    Buffer *state[STATE_COUNT];
    int64_t steps;
    int64_t momentum_steps; // those that SGD's buffer has seen
    size_t sum_offset;      // in a round's sums
    bool in_round;
} Trainee;

typedef struct {
    Settings shared;
    Settings *groups; // what each sets for itself
    size_t group_count;
    bool has_groups; // false: one implicit group
    Trainee *trainees;
    size_t trainee_count;
    size_t sum_bytes;
} Definition;

// The submissions that `accumulate` has not applied yet.
typedef struct {
    size_t submissions;
    Buffer *sums;    // of each trainee's gradients
    json_t *workers; // an object, used as a set
    Text options;    // the last one's parameters as JSON, for a flush; empty if there are none
    Tenant *payer;   // for those two
    size_t charged;
} Round;

enum { KEPT_LOSSES = 64 };

// The latest losses that it minimized, as a ring. They are for show, and no checkpoint keeps them.
typedef struct {
    struct {
        int64_t step;
        double value;
    } items[KEPT_LOSSES];
    size_t count; // of all that were noted
} Losses;

struct Optimizer {
    Slot slot;
    Definition definition;
    char *created_as; // the first definition, in canonical form
    int64_t step;
    uint64_t restarts; // resets and deletes, which waiters watch for
    Round round;
    Losses losses;
    size_t charged; // for the definition and `created_as`
};

Status optimizer_open(Tenant *tenant, const char *name, Optimizer **optimizer);
Status optimizer_check_exists(const Optimizer *optimizer);

// Makes its charge of host memory that of these, before they become its own. Only growth can fail.
Status optimizer_charge(Tenant *tenant, Optimizer *optimizer, const Definition *definition,
                        const char *created_as);

// Brackets a change to what a GET shows, and wakes the waiters.
void optimizer_begin_change(Tenant *tenant);
void optimizer_end_change(Tenant *tenant);

// Within a change, once `step` is raised.
void optimizer_note_loss(Optimizer *optimizer, double loss);

// Zero does not wait.
typedef struct {
    int64_t step;
    Nanoseconds timeout;
    // Asked a few times a second, under the table's mutex. The wait ends with its failure.
    Status (*check_wanted)(void *context);
    void *context;
} StepWait;

// Waits until the step is reached or the time is up. The table's mutex is held, and the slot
// pinned.
Status optimizer_await_step(Tenant *tenant, const Optimizer *optimizer, const StepWait *wait);

// Within a change. The caller passes the result to round_free() after it.
Round optimizer_end_round(Optimizer *optimizer);
// The same, and it starts again from `step`, which its waiters are told.
Round optimizer_restart(Optimizer *optimizer, int64_t step);
// Before it takes that many workers in all, and options of that size.
Status round_charge(Tenant *tenant, Round *round, size_t workers, size_t option_bytes);
void round_free(Round *round);

// As PyTorch names them.
const char *state_name(const Definition *definition, StateKind kind);

// The size of each of a trainee's states. Its tensor is locked.
size_t trainee_state_bytes(const Trainee *trainee);
// Adds the state that these settings use and the trainee lacks: zeros, and a master copy.
Status trainee_provide_state(Tenant *tenant, Trainee *trainee, const UpdateSettings *settings);

// Gives each trainee its place in a round's sums. Their tensors are locked.
void definition_place_sums(Definition *definition);
// Tells the tensors whose they are, or with NULL that they are free. Needs their table's mutex too.
void definition_set_owner(const Definition *definition, Optimizer *owner);

Settings definition_settings(const Definition *definition, size_t group);
void definition_free(Definition *definition);
void optimizer_empty(Slot *slot);
