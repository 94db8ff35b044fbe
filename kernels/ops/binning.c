#include "kernels/ops/binning.h"

const char *const binning_sides[] = {"left", "right", NULL};

size_t binning_boundary_count(const Call *call) {
    const Tensor *boundaries = &call->inputs[BOUNDARIES];
    return tensor_is_present(boundaries) ? shape_product(call->symbols, &boundaries->shape)
                                         : (size_t)call->parameters[NUM_BINS];
}

Status binning_infer(Call *call) {
    const size_t count = binning_boundary_count(call);
    if (dim_is_known(count) && count > MAX_BOUNDARIES)
        return fail(STATUS_BAD_SHAPE, "input \"boundaries\" has %zu elements, and the limit is %zu",
                    count, MAX_BOUNDARIES);
    const double *p = call->parameters;
    if (!tensor_is_present(&call->inputs[BOUNDARIES]) && count > 1 && p[LOW] > p[HIGH])
        return fail(STATUS_BAD_PARAMETER,
                    "parameter \"low\" (%g) is above \"high\" (%g), so the boundaries descend",
                    p[LOW], p[HIGH]);
    return STATUS_OK;
}

Status binning_prepare(Call *call) {
    call->scratch_bytes = digitize_scratch(binning_boundary_count(call));
    return STATUS_OK;
}

void binning_launch(Lane *lane, const Call *call, bool histogram) {
    const Digitize digitize = {.x = call->inputs[X],
                               .boundaries = call->inputs[BOUNDARIES],
                               .boundary_count = binning_boundary_count(call),
                               .low = call->parameters[LOW],
                               .high = call->parameters[HIGH],
                               .right = call->parameters[SIDE] != 0,
                               .histogram = histogram,
                               .result = call->outputs[0],
                               .scratch = call->scratch};
    lane->backend->digitize(lane, &digitize);
}
