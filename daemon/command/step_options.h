// The parameters of one optimizer step, and of a program that may end in one.
#pragma once

#include "daemon/command/settings.h"
#include "protocol/name.h"

#define ALL_GROUPS SIZE_MAX

// A setting that holds for this step alone.
typedef struct {
    size_t group;
    Setting setting;
    double value;
} Override;

// Zero gives nothing.
typedef struct {
    const char *optimizer;
    uint64_t repeat;
    double grad_scale;
    bool has_expected_step;
    int64_t expected_step;
    char worker[MAX_NAME_BYTES + 1];
    Override *overrides; // a later one wins
    size_t override_count;
} StepOptions;

Status step_options_add_override(StepOptions *options, Override override);
// Lets whatever `later` gives win.
Status step_options_merge(StepOptions *options, const StepOptions *later);
void step_options_free(StepOptions *options);

static inline double step_options_grad_scale(const StepOptions *options) {
    return options->grad_scale > 0 ? options->grad_scale : 1;
}
