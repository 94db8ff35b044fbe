// All the updates that end a job: one for an optimizer step, and one for each `minimize` of a
// program. Either all of them move their parameters, or none does.
#pragma once

#include "daemon/job/binding.h"
#include "daemon/job/training.h"

// Zero is a closed one, and that of a job that trains nothing.
typedef struct {
    Training *items; // in the order of their steps
    size_t count;
    Slot **slots; // their optimizers', in the order in which they are locked
} Trainings;

// Without a function it is an optimizer step. Close them whatever the result.
Status trainings_open(Trainings *trainings, Tenant *tenant, const Function *function,
                      const StepOptions *requested, bool is_flush);
void trainings_close(Trainings *trainings);

// The place of the one that steps this optimizer, or else their count.
size_t trainings_find(const Trainings *trainings, const Optimizer *optimizer);

// Locks the optimizers whatever the result.
Status trainings_lock(const Trainings *trainings, Access access);
void trainings_unlock(const Trainings *trainings);
// With them locked, as the next needs too.
Status trainings_check_exist(const Trainings *trainings);
// Claims all that the updates will write.
Status trainings_claim(const Trainings *trainings, Binding *binding);

// Around each run. Close it whatever the result.
Status trainings_open_run(const Trainings *trainings);
void trainings_close_run(const Trainings *trainings);

// With the claims locked, adds the updates to the transaction. The gradients are the plan's, or
// without one the binding's inputs.
Status trainings_add(const Trainings *trainings, Transaction *transaction, const Binding *binding,
                     const Plan *plan);
size_t trainings_scratch_bytes(const Trainings *trainings);

// Has the lane signal when all the checks of the updates that are queued next are over.
void trainings_signal_checks(const Trainings *trainings);
// Once the binding has its bases. `norms` is host memory that kernels can address, for one number
// each. The updates stay outside the plan's recordings, so rates and step counts never get into
// one.
void trainings_queue(const Trainings *trainings, Lane *lane, const Binding *binding,
                     const Plan *plan, void *scratch, double *norms);
// When the lane has finished: the first with no fault, and the second with a bad gradient.
void trainings_note_norms(const Trainings *trainings);
Status trainings_explain_fault(const Trainings *trainings, Fault fault);
