// A merge sort of each line's positions, in which a run keeps only its first k.
#include "kernels/ops/building.h"

enum { K, DIM, LARGEST };
enum { VALUES, INDICES };

static Status infer(Call *call) {
    const Tensor *x = call->inputs;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    const size_t k = (size_t)call->parameters[K];
    const size_t length = axis_of(&x->shape, dimension).length;
    if (k > length || (k == 0 && x->shape.rank == 0))
        return fail(STATUS_BAD_PARAMETER, "parameter \"k\" is %zu, and input \"x\" has shape %s", k,
                    shape_text(&x->shape).text);
    Shape shape = x->shape;
    shape.dims[dimension] = k;
    TRY(describe_output(call, x->datatype, &shape));
    call->outputs[INDICES] = (Tensor){NULL, DATATYPE_INT64, shape};
    return STATUS_OK;
}

static Status prepare(Call *call) {
    call->scratch_bytes = 2 * tensor_count(call->inputs) * sizeof(int64_t);
    return STATUS_OK;
}

// Each pass reads one half of the scratch, and writes the other.
static void launch_pass(Lane *lane, Lines *lines, LineKind kind, size_t tasks_per_line,
                        size_t effort) {
    lines->kind = kind;
    lines->count = lines->axis.outer * lines->axis.inner * tasks_per_line;
    lines->effort = effort;
    lane->backend->lines(lane, lines);
    const Tensor written = lines->result;
    lines->result = lines->other;
    lines->other = written;
}

static void forward(Lane *lane, const Call *call) {
    // Insertion takes time as the width times what is kept of it.
    enum { FEW_KEPT = 16, LONG_RUN = 512, SHORT_RUN = 16 };
    if (tensor_count(&call->outputs[VALUES]) == 0) return;
    const Tensor *x = call->inputs;
    const Axis axis = axis_of(&x->shape, op_checked_dimension(call, DIM));
    const size_t k = (size_t)call->parameters[K];
    const size_t first_width = k <= FEW_KEPT ? LONG_RUN : SHORT_RUN;
    Lines lines = {.x = *x,
                   .axis = axis,
                   .other = {call->scratch, DATATYPE_INT64},
                   .result = {(int64_t *)call->scratch + tensor_count(x), DATATYPE_INT64},
                   .reversed = call->parameters[LARGEST] == 0,
                   .width = first_width,
                   .kept = k};
    launch_pass(lane, &lines, LINES_INSERT, divide_up(axis.length, first_width), first_width);
    for (size_t width = first_width; width < axis.length; width *= 2) {
        lines.width = width;
        launch_pass(lane, &lines, LINES_MERGE, merged_places(&lines), SHORT_RUN);
    }
    lines.kind = LINES_TAKE;
    lines.result = call->outputs[VALUES];
    lines.positions = call->outputs[INDICES];
    lines.count = tensor_count(&lines.result);
    lane->backend->lines(lane, &lines);
}

ROW(topk, .summary = "The k largest elements along dim, in order, and their positions",
    .inputs = {DATA_INPUT}, .outputs = {{"values", .gradient = "grad_y"}, {"indices", PORT_INDEX}},
    .parameters = {INTEGER_PARAMETER("k", NAN, 0, MAX_ELEMENTS), DIMENSION_PARAMETER(-1),
                   FLAG_PARAMETER("largest", true)},
    .infer = infer, .prepare = prepare, .forward = forward);
