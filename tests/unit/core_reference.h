// trpo_loss, squared_hinge_loss, soft_exponential, digitize and the optimizers in float64, written
// from their definitions. It shares no code with the kernels.
#pragma once

#include "tests/unit/call.h"

// NULL where the op has no such result.
typedef struct {
    Wanted *outputs[MAX_OUTPUTS];
    Wanted *gradients[MAX_INPUTS];
} Reference;

// From the inputs as they now are on the device.
Reference core_reference(const Call *call);

// Elements of any number type, without rounding.
long double *exact_values(const Tensor *tensor);

// One element's parameter and state. The master is not used.
typedef struct {
    Wanted parameter;
    Wanted state[STATE_COUNT];
} Stepped;

Stepped reference_step(const UpdateSettings *settings, int64_t steps_taken, double parameter,
                       double gradient, const double state[STATE_COUNT]);
