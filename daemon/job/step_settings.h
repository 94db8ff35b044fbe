// The settings that hold for one step: the optimizer's, under the step's own.
#pragma once

#include "daemon/command/step_options.h"
#include "daemon/store/definition.h"

// Zero is an empty one.
typedef struct {
    size_t group_count;
    UpdateSettings *groups;
    Settings *overrides; // each group's, and then those for all groups
} StepSettings;

// `earlier` is NULL, or options that `options` win over. Free the settings whatever the result.
Status step_settings_resolve(StepSettings *settings, const Definition *definition,
                             const StepOptions *earlier, const StepOptions *options);
// Adds the overrides that counted.
Status step_settings_list(const StepSettings *settings, StepOptions *options);
void step_settings_free(StepSettings *settings);
