// What can be done to an optimizer, but for a step, which is a job.
#pragma once

#include "daemon/store/optimizer.h"

// Is shown the optimizer as the call leaves it, while that cannot change.
typedef struct {
    Text *text;
    SlotDescriber *describe;
} OptimizerView;

// Creating one again as it was first created changes nothing.
Status optimizer_create(Context *context, const char *name, const OptimizerSpec *spec,
                        OptimizerView view);
Status optimizer_change(Context *context, const char *name, const OptimizerSpec *spec,
                        OptimizerView view);
// As the log has either: `spec` is the whole result. Without `created_as`, it must exist.
Status optimizer_redefine(Context *context, const char *name, const OptimizerSpec *spec,
                          const char *created_as);
Status optimizer_reset(Context *context, const char *name, OptimizerView view);
Status optimizer_delete(Context *context, const char *name);

// Answers once it has reached the step, or the time is up.
Status optimizer_show(const Context *context, const char *name, StepWait wait, OptimizerView view);
