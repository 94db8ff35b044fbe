#include "kernels/ops/reduction.h"

unsigned reduced_dimensions(const Call *call) {
    const int rank = call->inputs[0].shape.rank;
    if (call->dimensions.count > 0) return op_dimension_bits(call, rank);
    return (1U << MAX_RANK) - 1;
}

static bool is_reduced(const Call *call, int dimension) {
    return dimension < MAX_RANK && (reduced_dimensions(call) >> dimension & 1);
}

Shape reduced_shape(const Call *call) {
    Shape shape = call->inputs[0].shape;
    for (int i = 0; i < shape.rank; i++)
        if (is_reduced(call, i)) shape.dims[i] = 1;
    return shape;
}

size_t reduced_count(const Call *call) {
    Shape shape = call->inputs[0].shape;
    for (int i = 0; i < shape.rank; i++)
        if (!is_reduced(call, i)) shape.dims[i] = 1;
    return shape_product(call->symbols, &shape);
}

Status reduction_infer(Call *call) {
    const Tensor *x = call->inputs;
    TRY(op_check_dimensions(call, DIM, x->shape.rank));
    Shape shape = reduced_shape(call);
    for (int i = x->shape.rank - 1; i >= 0 && call->parameters[KEEPDIM] == 0; i--)
        if (is_reduced(call, i)) shape = shape_without(&shape, i);
    return describe_output(call, x->datatype, &shape);
}

static bool needs_permuting(const Call *call) {
    const unsigned bits = reduced_dimensions(call);
    // Adding its lowest bit clears a run of neighbours.
    return ((bits + (bits & (0 - bits))) & bits) != 0;
}

static Axis reduced_axis(const Call *call) {
    const Shape *shape = &call->inputs[0].shape;
    Axis axis = {1, 1, 1};
    size_t *kept = &axis.outer;
    for (int i = 0; i < shape->rank && i < MAX_RANK; i++) {
        *(is_reduced(call, i) ? &axis.length : kept) *= shape->dims[i];
        if (is_reduced(call, i) && !needs_permuting(call)) kept = &axis.inner;
    }
    return axis;
}

// The scratch has the parts' results, and then the permuted x.
Status reduction_prepare(Call *call) {
    if (!call->backward)
        call->scratch_bytes = parts_bytes(reduced_axis(call)) +
                              (needs_permuting(call) ? tensor_bytes(call->inputs) : 0);
    return STATUS_OK;
}

static Tensor arranged_input(Lane *lane, const Call *call) {
    const Tensor *x = call->inputs;
    if (!needs_permuting(call) || tensor_count(x) == 0) return *x;
    int order[MAX_RANK] = {0};
    int count = 0;
    for (int last = 0; last <= 1; last++)
        for (int i = 0; i < x->shape.rank; i++)
            if (is_reduced(call, i) == last) order[count++] = i;
    void *permuted = (char *)call->scratch + parts_bytes(reduced_axis(call));
    copy_permuted(lane, permuted, x, order);
    return (Tensor){permuted, x->datatype, shape_vector(tensor_count(x))};
}

// The parts' results have the output's type, and are folded in the same way.
static void fold(Lane *lane, const Call *call, LineKind kind, bool reversed) {
    const Tensor x = arranged_input(lane, call);
    Lines lines = lines_in_parts(kind, &x, reduced_axis(call));
    lines.reversed = reversed;
    if (lines.parts > 1) {
        lines.result = (Tensor){call->scratch, call->outputs[0].datatype};
        lane->backend->lines(lane, &lines);
        lines.x = lines.result;
        lines.axis.length = lines.effort = lines.parts;
        lines.count /= lines.parts;
        lines.parts = 1;
    }
    lines.result = call->outputs[0];
    lane->backend->lines(lane, &lines);
}

void reduction_sum(Lane *lane, const Call *call, double divisor) {
    if (!datatype_is_float(call->inputs[0].datatype)) {
        fold(lane, call, LINES_SUM, false);
        return;
    }
    const Tensor x = arranged_input(lane, call);
    lane->backend->sum_axis(lane, &x, reduced_axis(call), call->outputs, divisor);
}

Status extreme_infer(Call *call) {
    TRY(reduction_infer(call));
    if (reduced_count(call) > 0) return STATUS_OK;
    return fail(STATUS_BAD_SHAPE, "input \"x\" has shape %s, and what is reduced must not be empty",
                shape_text(&call->inputs[0].shape).text);
}

void extreme_forward(Lane *lane, const Call *call) {
    fold(lane, call, LINES_EXTREME, call->op->variant);
}

Datatype total_datatype(Datatype datatype) {
    return datatype_is_float(datatype) ? DATATYPE_FP64 : DATATYPE_INT64;
}

// It follows from the shape alone, so both devices add in the same order. A part is longer than
// there are parts, which keeps the work on their results the smaller share, and leaves none empty.
static size_t part_count(Axis axis) {
    enum { ENOUGH_TASKS = 1 << 17, LEAST_PER_PART = 64 };
    size_t parts = 1;
    while (parts * axis.outer * axis.inner < ENOUGH_TASKS &&
           axis.length / (2 * parts) >= max_size(2 * parts, LEAST_PER_PART))
        parts *= 2;
    return parts;
}

Lines lines_in_parts(LineKind kind, const Tensor *x, Axis axis) {
    const size_t parts = part_count(axis);
    return (Lines){kind,          axis.outer * parts * axis.inner, axis.length / parts, *x, axis,
                   .parts = parts};
}

size_t parts_bytes(Axis axis) {
    const size_t parts = part_count(axis);
    return parts > 1 ? round_up(axis.outer * parts * axis.inner * sizeof(double), DEVICE_ALIGNMENT)
                     : 0;
}
