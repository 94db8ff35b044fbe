// Gathers and scatters. An index may count from the end, and one out of range is an error.
#include "daemon/onnx/phrases.h"
#include "kernels/ops/building.h"

#include <inttypes.h>

enum { DATA, INDICES, UPDATES };

static bool is_never_negative(const Step *s, ValueId index) {
    Tensor known;
    if (!draft_knows(s->draft, index, &known)) return false;
    for (size_t i = 0, count = tensor_count(&known); i < count; i++)
        if (integer_in(&known, i) < 0) return false;
    return true;
}

static ValueId from_start(Builder *b, const Step *s, ValueId index, size_t length) {
    if (!datatype_is_signed_integer(datatype_of(b, index)))
        return refuse(b, "its indices are %s", datatype_name(datatype_of(b, index)));
    if (is_never_negative(s, index)) return index;
    return integer_binary(b, INTEGER_POSITION, index, scalar(b, (double)length, DATATYPE_INT64));
}

// Whether a Range has listed all of the axis, in order.
static bool lists_all(const Step *s, ValueId index, size_t length) {
    Tensor known;
    if (shape_count(&graph_type(&s->draft->graph, index)->shape) != length ||
        !draft_knows(s->draft, index, &known) || draft_is_fixed(s->draft, index))
        return false;
    for (size_t i = 0; i < length; i++)
        if (integer_in(&known, i) != (int64_t)i) return false;
    return true;
}

// The axis gives way to the shape of the index. A table of the file is looked up even when all of
// it is, so that the nodes are the same at every length.
static ValueId take(Builder *b, const Step *s, ValueId x, int axis, ValueId index) {
    const Shape shape = shape_of(b, index);
    if (!is_stored(s, s->in[DATA]) && lists_all(s, index, length_along(b, x, axis)))
        return split_axis(b, x, axis, shape);
    if (axis == 0 && rank_of(b, x) == 2 && is_float(b, x)) return binary(b, "embedding", index, x);
    const ValueId taken = selected(b, x, axis, index);
    return shape.rank == 0 ? without_axes(b, taken, 1U << axis) : taken;
}

static ValueId gather(Builder *b, const Step *s) {
    const ValueId x = s->in[DATA];
    const ValueId index = s->in[INDICES];
    const int axis = axis_of_step(b, s);
    const size_t length = length_along(b, x, axis);
    Tensor known;
    if (rank_of(b, index) > 0 || is_float(b, index) || !draft_knows(s->draft, index, &known))
        return take(b, s, x, axis, from_start(b, s, index, length));
    const int64_t given = integer_in(&known, 0);
    const size_t position = (size_t)given + (given < 0 ? length : 0);
    if (position >= length)
        return mismatch(b, "there is no index %" PRId64 " in %zu elements", given, length);
    return without_axes(b, sliced(b, x, axis, position, position + 1), 1U << axis);
}

static ValueId gather_along(Builder *b, const Step *s, ValueId x) {
    const int axis = axis_of_step(b, s);
    const ValueId index = from_start(b, s, s->in[INDICES], length_along(b, x, axis));
    return build(b, "gather", ON(x, index), WITH({"dim", axis}));
}

static ValueId gather_elements(Builder *b, const Step *s) {
    return gather_along(b, s, s->in[DATA]);
}

// The indices are tuples, for the axes from `first` on. Returns the position that each names in
// all axes up to `*end`, of which those before `first` go with the indices' own.
static ValueId flat_positions(Builder *b, const Step *s, int first, int *end) {
    const Shape data = shape_of(b, s->in[DATA]);
    const Shape tuples = shape_of(b, s->in[INDICES]);
    const int last = tuples.rank - 1;
    if (last < first || first > data.rank || tuples.dims[last] > (size_t)(data.rank - first))
        return refuse(b, "the indices do not suit %d dimensions", data.rank);
    *end = first + (int)tuples.dims[last];
    ValueId sum = scalar(b, 0, DATATYPE_INT64);
    for (int axis = 0; axis < *end; axis++) {
        const size_t length = data.dims[axis];
        if (axis < first && tuples.dims[axis] != length)
            return mismatch(b, "the indices and the data differ in axis %d", axis);
        ValueId position = NO_VALUE;
        if (axis < first) {
            position = positions_along(b, length, axis, last);
        } else {
            const size_t part = (size_t)(axis - first);
            position = from_start(b, s, sliced(b, s->in[INDICES], last, part, part + 1), length);
            // The look-up fails for one that is out of range, which the sum would hide.
            position = selected(b, counting(b, 0, (int64_t)length, 1), 0, position);
            position = without_axes(b, position, 1U << last);
        }
        sum = axis == 0 ? position
                        : binary(b, "add", with_number(b, "mul", sum, (double)length), position);
    }
    return expand(b, sum, shape_leading(&tuples, last));
}

static ValueId gather_tuples(Builder *b, const Step *s) {
    int end = 0;
    const ValueId positions = flat_positions(b, s, (int)integer_of(s, "batch_dims"), &end);
    return take(b, s, merge_axes(b, s->in[DATA], 0, end), 0, positions);
}

static bool adds(const Step *s) {
    return choice_of(s, "reduction") == 1;
}

// Puts the updates at those positions of the data's axes up to `end`.
static ValueId scatter_flat(Builder *b, const Step *s, ValueId positions, int end) {
    const Shape shape = shape_of(b, s->in[DATA]);
    const ValueId rows = merge_axes(b, merge_axes(b, s->in[DATA], end, shape.rank), 0, end);
    positions = merge_axes(b, positions, 0, rank_of(b, positions));
    const Shape pieces = SHAPE(b, length_along(b, positions, 0), length_along(b, rows, 1));
    const ValueId updates = reshaped(b, s->in[UPDATES], pieces);
    check_same_type(b, rows, updates);
    if (adds(s)) positions = expand(b, merge_axes(b, positions, 1, 1), pieces);
    const char *op = adds(s) ? "scatter_add" : "index_copy";
    return view(b, build(b, op, ON(rows, positions, updates), NULL), shape);
}

static ValueId scatter_tuples(Builder *b, const Step *s) {
    int end = 0;
    const ValueId positions = flat_positions(b, s, 0, &end);
    return scatter_flat(b, s, positions, end);
}

static ValueId scatter_elements(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[DATA]);
    if (!adds(s)) {
        const ValueId all = view(b, counting(b, 0, (int64_t)shape_count(&shape), 1), shape);
        return scatter_flat(b, s, gather_along(b, s, all), shape.rank);
    }
    const int axis = axis_of_step(b, s);
    const ValueId index = from_start(b, s, s->in[INDICES], shape.dims[axis]);
    return build(b, "scatter_add", ON(s->in[DATA], index, s->in[UPDATES]), WITH({"dim", axis}));
}

// An index out of range sets nothing.
static ValueId one_hot(Builder *b, const Step *s) {
    const int rank = rank_of(b, s->in[0]) + 1;
    const int axis = checked_axis(b, integer_of(s, "axis"), rank);
    const size_t depth = (size_t)known_integer(b, s, 1);
    const ValueId positions = positions_along(b, depth, axis, rank);
    const ValueId index = from_start(b, s, converted(b, s->in[0], DATATYPE_INT64), depth);
    const ValueId values = reshaped(b, s->in[2], shape_vector(2));
    return where(b, binary(b, "eq", merge_axes(b, index, axis, axis), positions),
                 sliced(b, values, 0, 1, 2), sliced(b, values, 0, 0, 1));
}

#define REDUCTION CHOICE("reduction", "none", "add")

// clang-format off
static const OnnxRule rules[] = {
    {"Gather", 1, {2, 2}, gather, .indices = INDICES, .attributes = {AXIS(0)}},
    {"GatherElements", 11, {2, 2}, gather_elements, .indices = INDICES, .attributes = {AXIS(0)}},
    {"GatherND", 11, {2, 2}, gather_tuples, .indices = INDICES,
     .attributes = {INTEGER("batch_dims", 0, 0, MAX_RANK - 1)}},
    {"OneHot", 11, {3, 3}, one_hot, .shaping = INPUT(1), .statistics = INPUT(2),
     .attributes = {AXIS(-1)}},
    {"Scatter", 9, {3, 3}, scatter_elements, .indices = INDICES, .attributes = {AXIS(0)}},
    {"ScatterElements", 11, {3, 3}, scatter_elements, .indices = INDICES,
     .attributes = {AXIS(0), REDUCTION}},
    {"ScatterND", 11, {3, 3}, scatter_tuples, .indices = INDICES, .attributes = {REDUCTION}},
};
// clang-format on

const OnnxRules indexing_rules = {rules, COUNT_OF(rules)};
