// Holds a binding against the tensors as they are now.
//
// A job checks twice. The first time it has no lock, and learns the types of the data that is about
// to arrive. The second time, with its tensors locked, is the one that counts.
#pragma once

#include "daemon/job/trainings.h"

// Fills the specs.
Status check_inputs(Binding *binding, const Trainings *trainings, bool is_locked);

// For an optimizer step, which has no plan: settles the gradients' types.
Status check_gradients(Binding *binding);

// What the specs ask for. It points to `objectives`, where this puts one for each training.
PlanRequest binding_plan_request(const Binding *binding, const Trainings *trainings,
                                 Objective *objectives);
// Refuses outputs that the plan does not give, or that a tensor cannot become.
Status check_outputs(const Binding *binding, const Plan *plan, bool is_locked);
