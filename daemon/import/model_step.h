// Which model, and which version of it, a `model` step runs.
#pragma once

#include "daemon/command/function.h"
#include "daemon/import/parameters.h"

#define MODEL_STEP "model"

// The function's use for a step with these parameters, which is added if no earlier step has it.
// `usual` is the version of a step that names none.
Status model_step_find_use(Function *function, Parameters parameters, NetworkFinder finder,
                           uint64_t usual, const char *origin, ModelUse *use);

// Sets a flag for each `model` step, in order: whether a gradient could pass through its model,
// there or at another step. The function was made from `steps`.
Status model_steps_find_differentiated(const Function *function, const json_t *steps,
                                       bool *is_differentiated);
