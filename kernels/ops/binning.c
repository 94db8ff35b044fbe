#include "kernels/ops/binning.h"

const char *const binning_sides[] = {"left", "right", NULL};

bool binning_has_columns(const Call *call) {
    return call->inputs[BOUNDARIES].shape.rank == 2;
}

size_t binning_boundary_count(const Call *call) {
    const Shape *shape = &call->inputs[BOUNDARIES].shape;
    return shape->rank > 0 ? shape->dims[shape->rank - 1] : (size_t)call->parameters[NUM_BINS];
}

static Status check_shapes(const Call *call) {
    const Shape *x = &call->inputs[X].shape;
    const Shape *boundaries = &call->inputs[BOUNDARIES].shape;
    if (!tensor_is_present(&call->inputs[BOUNDARIES]) || boundaries->rank == 1 ||
        (binning_has_columns(call) && x->rank > 0 &&
         dims_unify(call->symbols, boundaries->dims[0], x->dims[x->rank - 1])))
        return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"boundaries\" has shape %s, and \"x\" has %s: it must have rank 1, or be "
                "[columns,K] for x [N,columns]",
                shape_text(boundaries).text, shape_text(x).text);
}

Status binning_infer(Call *call) {
    TRY(check_shapes(call));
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
    if (!binning_has_columns(call))
        call->scratch_bytes = digitize_scratch(binning_boundary_count(call));
    return STATUS_OK;
}

static void launch_by_column(Lane *lane, const Call *call, bool histogram) {
    const Tensor *boundaries = &call->inputs[BOUNDARIES];
    Lines lines = {LINES_CHECK_BOUNDARIES,
                   tensor_count(boundaries),
                   .x = call->inputs[X],
                   .axis = axis_of(&boundaries->shape, 1),
                   .other = *boundaries,
                   .result = call->outputs[0],
                   .reversed = call->parameters[SIDE] != 0};
    lane->backend->lines(lane, &lines);
    if (histogram) zero_tensor(lane, &lines.result);
    lines.kind = histogram ? LINES_HISTOGRAM : LINES_DIGITIZE;
    lines.count = tensor_count(&lines.x);
    lines.effort = 8;
    lane->backend->lines(lane, &lines);
}

void binning_launch(Lane *lane, const Call *call, bool histogram) {
    if (binning_has_columns(call)) {
        launch_by_column(lane, call, histogram);
        return;
    }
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
