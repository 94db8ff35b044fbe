#include "daemon/command/step_options.h"

#include "protocol/array.h"

Status step_options_add_override(StepOptions *options, Override override) {
    return ARRAY_APPEND(options->overrides, options->override_count, override);
}

Status step_options_merge(StepOptions *options, const StepOptions *later) {
    if (later->optimizer) options->optimizer = later->optimizer;
    if (later->repeat > 0) options->repeat = later->repeat;
    if (later->grad_scale > 0) options->grad_scale = later->grad_scale;
    if (later->has_expected_step) options->expected_step = later->expected_step;
    options->has_expected_step |= later->has_expected_step;
    if (later->worker[0]) memcpy(options->worker, later->worker, sizeof later->worker);
    for (size_t i = 0; i < later->override_count; i++)
        TRY(step_options_add_override(options, later->overrides[i]));
    return STATUS_OK;
}

void step_options_free(StepOptions *options) {
    free(options->overrides);
    *options = (StepOptions){0};
}
