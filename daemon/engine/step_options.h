// The parameters of one optimizer step.
#pragma once

#include "daemon/engine/parameter.h"
#include "daemon/store/optimizer.h"
#include "protocol/name.h"

typedef struct {
    double grad_scale;
    double expected_step;            // NaN: any
    char worker[MAX_NAME_BYTES + 1]; // empty: not named
    UpdateSettings *groups;          // each group's, for this step
    Settings *overrides;             // as given: each group's, and then those for all groups
} StepOptions;

// Each overrides those before it.
enum { LAYER_DEFAULTS, LAYER_STEP, LAYER_REQUEST, LAYER_COUNT };

typedef struct {
    Parameters layers[LAYER_COUNT];
    bool names_optimizer;
    bool in_program; // where `repeat` may stand among them
} OptionSources;

// Free the options whatever the result.
Status step_options_read(StepOptions *options, const Definition *definition,
                         const OptionSources *sources);
// As parameters that give the same update again. It appends nothing if none are needed.
Status step_options_print(Text *text, const StepOptions *options, const Definition *definition);
// Whether a step takes a parameter of that name.
bool step_options_include(const char *key);
void step_options_free(StepOptions *options);
