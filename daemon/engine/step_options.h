// The parameters of one optimizer step.
#pragma once

#include "daemon/store/optimizer.h"
#include "protocol/infer_request.h"
#include "protocol/name.h"

typedef struct {
    double grad_scale;
    double expected_step;            // NaN: any
    char worker[MAX_NAME_BYTES + 1]; // empty: not named
    UpdateSettings *groups;          // each group's, for this step
} StepOptions;

// Free the options whatever the result.
Status step_options_read(StepOptions *options, const Definition *definition,
                         const InferRequest *request);
void step_options_free(StepOptions *options);
