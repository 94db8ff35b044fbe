// An update that ends a job: one submission of gradients to an optimizer.
//
// It takes up to two passes over them. With `accumulate`, `sum` adds them to the round's sums; when
// the round is complete, or there is none, `step` moves the parameters.
#pragma once

#include "daemon/job/step_settings.h"
#include "daemon/store/transaction.h"

// An Update, and the parameter that each of its tensors concerns.
typedef struct {
    Update update;
    Param **params;
} UpdatePass;

// What the reply says of it.
typedef struct {
    bool applied;
    int64_t step;
    size_t pending;
    bool has_grad_norm;
    double grad_norm;
} TrainingOutcome;

// Zero is a closed one.
typedef struct {
    Optimizer *optimizer; // pinned
    Tenant *tenant;
    const char *origin;  // of its `minimize`, if it has one
    size_t loss;         // if so, among the job's results
    StepOptions options; // the function's, under the request's
    bool is_flush;
    bool has_run; // so `expected_step` has been checked
    TrainingOutcome outcome;

    // These last for one run.
    StepSettings settings;
    Submission submission;
    double round_scale; // the `grad_scale` that the sums are at
    Buffer *sums;       // the ones to add to, or NULL
    UpdatePass sum;
    UpdatePass step;
    Buffer **moved; // by parameter, where its new value will be; only if the caller asks
} Training;

// Once it has its tenant and options, pins their optimizer. Close it whatever the result.
Status training_open(Training *training);
void training_close(Training *training);
// Reads the options as a run would, with no lock held.
Status training_check_options(const Training *training);

// With the optimizer locked: claims the parameters that earlier submissions have gradients for.
Status training_claim_round(const Training *training, Claims *claims);

// Around each run. Close it whatever the result.
Status training_open_run(Training *training);
void training_close_run(Training *training);

// With the claims locked, these three add the update to the transaction. The second comes once for
// each gradient, in the order that training_set_gradient() numbers them.
Status training_begin(Training *training, Transaction *transaction, size_t gradient_count,
                      bool notes_moved);
Status training_add_gradient(Training *training, Transaction *transaction, const Resident *param,
                             Datatype datatype);
Status training_end(Training *training, Transaction *transaction);

void training_set_gradient(Training *training, size_t index, const void *data);
// Where a parameter's value will be once the update has run.
Buffer *training_moved_buffer(const Training *training, const Resident *param);

// After a commit, and before the next.
void training_note_outcome(Training *training);
