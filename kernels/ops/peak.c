#include "kernels/ops/peak.h"

static Tasks search_of(const Call *call) {
    enum { LEAST_PER_PART = 16, MOST_PARTS = 1024 };
    const Axis axis = axis_of(&call->inputs[0].shape, op_checked_dimension(call, DIM));
    const size_t rows = axis.outer * axis.inner;
    const size_t parts =
        parts_for(call->backend, rows, min_size(axis.length / LEAST_PER_PART, MOST_PARTS));
    return (Tasks){TASKS_FIND_PEAKS,
                   rows * parts,
                   axis.length / parts,
                   .x = call->inputs[0],
                   .result = parts > 1 ? (Tensor){call->scratch, DATATYPE_INT64} : call->outputs[0],
                   .axis = axis,
                   .lowest = call->op->variant,
                   .parts = parts};
}

Status peak_infer(Call *call) {
    const Shape *shape = &call->inputs[0].shape;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    if (axis_of(shape, dimension).length == 0)
        return fail(STATUS_BAD_SHAPE,
                    "input \"x\" has shape %s, and dimension %d must not be empty",
                    shape_text(shape).text, dimension);
    Shape result = *shape;
    result.dims[dimension] = 1;
    if (call->parameters[KEEPDIM] == 0) result = shape_without(shape, dimension);
    return describe_output(call, DATATYPE_INT64, &result);
}

Status peak_prepare(Call *call) {
    const Tasks search = search_of(call);
    if (search.parts > 1) call->scratch_bytes = search.count * sizeof(int64_t);
    return STATUS_OK;
}

void peak_forward(Lane *lane, const Call *call) {
    Tasks tasks = search_of(call);
    lane->backend->tasks(lane, &tasks);
    if (tasks.parts == 1) return;
    tasks.kind = TASKS_CHOOSE_PEAKS;
    tasks.count /= tasks.parts;
    tasks.other = tasks.result;
    tasks.result = call->outputs[0];
    lane->backend->tasks(lane, &tasks);
}
