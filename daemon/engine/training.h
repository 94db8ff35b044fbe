// The update that may end a program: one submission of gradients to an optimizer.
//
// It becomes up to two launches. With `accumulate`, `sum` adds the gradients to the round's sums;
// when the round is complete, or there is none, `step` moves the parameters.
#pragma once

#include "daemon/engine/step_options.h"
#include "daemon/engine/value.h"
#include "daemon/store/claims.h"

typedef struct {
    Value *value;
    Value *parameter;
} Gradient;

// An Update, and the trainee that each of its tensors concerns.
typedef struct {
    Update update;
    Trainee **trainees;
} Launch;

typedef struct {
    Optimizer *optimizer; // pinned; NULL if the program trains nothing
    Tenant *tenant;
    OptionSources sources;
    bool is_flush;
    bool is_repeated; // `expected_step` has been checked
    Gradient *gradients;
    size_t gradient_count;

    // These last while the optimizer is locked.
    StepOptions options;
    double relative_scale; // this submission's `grad_scale` over its round's
    Text round_options;    // what the round will keep of them
    Buffer *sums;
    Launch sum;
    Launch step;
    bool is_enrolled; // the worker is in the round's set, and leaves it unless this commits

    // The outcome.
    bool applied;
    int64_t step_count;
    size_t pending;
    bool has_grad_norm;
    double grad_norm;
} Training;

// With no name, the sources give it.
Status training_open(Training *training, Tenant *tenant, const char *optimizer);
void training_close(Training *training);
// Reads the options as a run would, with no lock held.
Status training_check_options(const Training *training);

// These need the tensor's lock or its table's mutex. `kind` is "input" or "output".
Status training_check_parameter(const Training *training, const Value *value, const char *kind);
// This needs the values to be described.
Status training_check_gradients(const Training *training);

// Locks the optimizer whatever the result, and claims what else the update will write.
Status training_lock(Training *training, Claims *claims);
// With the claims locked: does all that can fail, and makes the parameters writable.
Status training_prepare(Training *training);
// Once the gradients have memory: fills the launches.
void training_bind(Training *training);
// `loss` is what was minimized, or NULL.
void training_commit(Training *training, const double *loss);
void training_unlock(Training *training);

Status training_explain_fault(const Launch *launch, Fault fault);
