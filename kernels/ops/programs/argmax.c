#include "kernels/ops/building.h"

enum { DIM };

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
                   .parts = parts};
}

static Status infer(Call *call) {
    const Shape *shape = &call->inputs[0].shape;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    if (axis_of(shape, dimension).length == 0)
        return fail(STATUS_BAD_SHAPE,
                    "input \"x\" has shape %s, and dimension %d must not be empty",
                    shape_text(shape).text, dimension);
    call->outputs[0] = (Tensor){NULL, DATATYPE_INT64, shape_without(shape, dimension)};
    return STATUS_OK;
}

static Status prepare(Call *call) {
    const Tasks search = search_of(call);
    if (search.parts > 1) call->scratch_bytes = search.count * sizeof(int64_t);
    return STATUS_OK;
}

static void launch(Lane *lane, const Call *call) {
    Tasks tasks = search_of(call);
    lane->backend->tasks(lane, &tasks);
    if (tasks.parts == 1) return;
    tasks.kind = TASKS_CHOOSE_PEAKS;
    tasks.count /= tasks.parts;
    tasks.other = tasks.result;
    tasks.result = call->outputs[0];
    lane->backend->tasks(lane, &tasks);
}

ROW(argmax, .summary = "The first position of the largest element along dim",
    .inputs = {{"x", PORT_ANY, .derivative = DERIVATIVE_CONSTANT}}, .outputs = {{"y", PORT_INDEX}},
    .parameters = {DIMENSION_PARAMETER(-1)}, .infer = infer, .prepare = prepare, .forward = launch);
