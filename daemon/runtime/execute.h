// Runs a plan on a lane.
#pragma once

#include "daemon/runtime/plan.h"

// Queues the nodes, and the copies that put the outputs in their places. `bases` has the memory
// that the layout asks for. Returns whether a recording stood in for them.
bool plan_queue(Plan *plan, Lane *lane, char *const *bases);

// Whether it is too long to queue at once.
bool plan_has_segments(const Plan *plan);
// Runs it a few milliseconds at a time, and heeds the interrupter in between. Whatever the result,
// the lane is left with no work. A failure may be a node's fault, or the interrupter's.
Status plan_run_segments(const Plan *plan, Lane *lane, char *const *bases, int64_t *stamps,
                         const Interrupter *interrupter);
// Runs it whole. `stamps`, which may be NULL above, is device memory that gets the device's clock
// before and after each node that is no view.
Status plan_run_timed(const Plan *plan, Lane *lane, char *const *bases, int64_t *stamps);

// The error for a fault that one of the plan's nodes recorded.
Status plan_explain_fault(const Plan *plan, Fault fault);

static inline Tensor plan_output(const Plan *plan, char *const *bases, size_t output) {
    const ValueType *type = plan_output_type(plan, output);
    const Location *location = &plan->layout.outputs[output];
    return (Tensor){bases[location->base] + location->offset, type->datatype, type->shape};
}
