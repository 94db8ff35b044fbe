// Ops that make, measure or rearrange tensors.
#include "daemon/onnx/phrases.h"
#include "kernels/ops/building.h"

static int64_t clamped(int64_t value, int64_t lowest, int64_t highest) {
    value = value < lowest ? lowest : value;
    return value > highest ? highest : value;
}

// As in Python, a negative one counts from the end.
static int64_t bound_within(int64_t bound, int64_t length, int64_t lowest, int64_t highest) {
    return clamped(bound < 0 ? bound + length : bound, lowest, highest);
}

static Shape shape_input(Builder *b, const Step *s, int input) {
    const List lengths = input_list(b, s, input);
    Shape shape = {0};
    for (int i = 0; i < lengths.count; i++) append_length(b, &shape, lengths.items[i]);
    return shape;
}

static ValueId identity(Builder *b, const Step *s) {
    (void)b;
    return s->in[0];
}

static ValueId lengths(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[0]);
    const int64_t start = bound_within(integer_of(s, "start"), shape.rank, 0, shape.rank);
    const int64_t end = bound_within(integer_of(s, "end"), shape.rank, start, shape.rank);
    return literal(b, DATATYPE_INT64, shape_vector((size_t)(end - start)), shape.dims + start);
}

static ValueId size(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[0]);
    return scalar(b, (double)shape_count(&shape), DATATYPE_INT64);
}

static ValueId constant_of_shape(Builder *b, const Step *s) {
    const OnnxAttribute *given = attribute_of(s, "value");
    if (!given) return filled(b, 0, DATATYPE_FP32, shape_input(b, s, 0));
    if (shape_count(&given->tensor.shape) != 1) return refuse(b, "its value must be one element");
    const ValueId value = literal(b, given->tensor.datatype, (Shape){0}, given->tensor.data);
    return expand(b, value, shape_input(b, s, 0));
}

static ValueId range(Builder *b, const Step *s) {
    const double start = known_real(b, s, 0);
    const double end = known_real(b, s, 1);
    const double step = known_real(b, s, 2);
    const double largest = is_float(b, s->in[0]) ? DBL_MAX : LARGEST_INTEGER;
    if (!(fabs(start) <= largest && fabs(end) <= largest && fabs(step) <= largest) || step == 0)
        return mismatch(b, "it cannot count from %g to %g in steps of %g", start, end, step);
    return build(b, "arange", (Arguments){0},
                 WITH({"start", start}, {"end", (end - start) / step > 0 ? end : start},
                      {"step", step}, {"datatype", datatype_of(b, s->in[0])}));
}

static ValueId reshape(Builder *b, const Step *s) {
    const Shape own = shape_of(b, s->in[0]);
    const List lengths = input_list(b, s, 1);
    Shape pattern = {0};
    for (int i = 0; i < lengths.count && !has_failed(b); i++) {
        const bool copies = lengths.items[i] == 0 && !integer_of(s, "allowzero");
        if (copies && i >= own.rank) return mismatch(b, "there is no axis %d to copy", i);
        b->status = pattern_append(&pattern, copies ? (int64_t)own.dims[i] : lengths.items[i]);
    }
    Shape shape;
    if (has_failed(b)) return NO_VALUE;
    if (pattern_fit(&pattern, shape_count(&own), &shape) == STATUS_OK)
        return view(b, s->in[0], shape);
    return mismatch(b, "the shape %s cannot become %s", shape_text(&own).text,
                    shape_text(&pattern).text);
}

static ValueId flatten(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[0]);
    const int axis = integer_of(s, "axis") == shape.rank ? shape.rank : axis_of_step(b, s);
    return view(b, s->in[0],
                SHAPE(b, count_between(&shape, 0, axis), count_between(&shape, axis, shape.rank)));
}

static ValueId squeeze(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[0]);
    const List axes = attribute_or_input(b, s, "axes", 1);
    unsigned bits = axis_bits(b, &axes, shape.rank);
    for (int i = 0; axes.count == 0 && i < shape.rank; i++)
        bits |= (unsigned)(shape.dims[i] == 1) << i;
    return without_axes(b, s->in[0], bits);
}

static ValueId unsqueeze(Builder *b, const Step *s) {
    const Shape own = shape_of(b, s->in[0]);
    const List axes = attribute_or_input(b, s, "axes", 1);
    const unsigned bits = axis_bits(b, &axes, own.rank + axes.count);
    if (has_failed(b)) return NO_VALUE;
    Shape shape = {own.rank + axes.count};
    for (int i = 0, next = 0; i < shape.rank; i++)
        shape.dims[i] = bits >> i & 1 ? 1 : own.dims[next++];
    return view(b, s->in[0], shape);
}

static ValueId transpose(Builder *b, const Step *s) {
    const int rank = rank_of(b, s->in[0]);
    const List axes = checked_axes(b, attribute_list(b, s, "perm"), rank);
    if (axes.count != rank) return refuse(b, "perm lists %d of %d axes", axes.count, rank);
    Dimensions order = {rank};
    for (int i = 0; i < rank; i++)
        order.items[i] = attribute_of(s, "perm") ? (int)axes.items[i] : rank - 1 - i;
    return permuted(b, s->in[0], order);
}

// Either side may have the 1.
static ValueId broadcast(Builder *b, const Step *s) {
    const Shape own = shape_of(b, s->in[0]);
    const Shape given = shape_input(b, s, 1);
    Shape shape = given;
    if (shape_broadcast(NULL, &shape, &own))
        return expand(b, s->in[0], shape_from(b, shape.dims, (size_t)shape.rank));
    return mismatch(b, "the shapes %s and %s do not broadcast", shape_text(&own).text,
                    shape_text(&given).text);
}

static ValueId tile(Builder *b, const Step *s) {
    ValueId x = s->in[0];
    const List repeats = input_list(b, s, 1);
    if (repeats.count != rank_of(b, x)) return refuse(b, "it needs a count for each axis");
    for (int i = 0; i < repeats.count; i++) {
        if (repeats.items[i] == 1) continue;
        const Shape own = shape_of(b, x);
        Shape shape = {0};
        for (int k = 0; k < own.rank; k++) {
            if (k == i) append_length(b, &shape, repeats.items[i]);
            append_length(b, &shape, (int64_t)own.dims[k]);
        }
        if (has_failed(b)) return NO_VALUE;
        x = merge_axes(b, expand(b, merge_axes(b, x, i, i), shape), i, i + 2);
    }
    return x;
}

static ValueId concat(Builder *b, const Step *s) {
    for (size_t i = 1; i < s->node->input_count; i++) check_same_type(b, s->in[0], s->in[i]);
    return joined(b, s->in, s->node->input_count, axis_of_step(b, s));
}

static ValueId split(Builder *b, const Step *s) {
    const int axis = axis_of_step(b, s);
    const size_t length = length_along(b, s->in[0], axis);
    const size_t count = s->node->output_count;
    const OnnxAttribute *given = attribute_of(s, "split");
    const Tensor sizes =
        given ? (Tensor){(void *)given->ints, DATATYPE_INT64, shape_vector(given->count)}
              : known_input(b, s, 1);
    const bool is_even = !tensor_is_present(&sizes) || tensor_count(&sizes) == 0;
    if ((!is_even && tensor_count(&sizes) != count) ||
        (attribute_of(s, "num_outputs") && (size_t)integer_of(s, "num_outputs") != count))
        return refuse(b, "it has %zu outputs, and another number of parts", count);
    size_t start = 0;
    for (size_t i = 0; i < count && start <= length; i++) {
        const size_t size = is_even ? min_size(divide_up(length, count), length - start)
                                    : min_size((size_t)integer_in(&sizes, i), length + 1);
        s->out[i] = sliced(b, s->in[0], axis, start, start + size);
        start += size;
    }
    if (start == length) return s->out[0];
    return mismatch(b, "the parts do not add up to the %zu elements of axis %d", length, axis);
}

static ValueId slice_axis(Builder *b, ValueId x, int axis, int64_t start, int64_t end,
                          int64_t step) {
    const int64_t length = (int64_t)length_along(b, x, axis);
    if (step == 0) return refuse(b, "a step is 0");
    if (length == 0) return x;
    step = clamped(step, -(int64_t)MAX_ELEMENTS, MAX_ELEMENTS);
    if (step < 0)
        return selected(b, x, axis,
                        counting(b, bound_within(start, length, 0, length - 1),
                                 bound_within(end, length, -1, length - 1), step));
    start = bound_within(start, length, 0, length);
    end = bound_within(end, length, start, length);
    if (step == 1) return sliced(b, x, axis, (size_t)start, (size_t)end);
    return build(b, "slice", ON(x),
                 WITH({"dim", axis}, {"start", (double)start}, {"end", (double)end},
                      {"step", (double)step}));
}

static ValueId slice(Builder *b, const Step *s) {
    enum { STARTS = 1, ENDS, AXES, STEPS };
    ValueId x = s->in[0];
    const List starts = input_list(b, s, STARTS);
    const List ends = input_list(b, s, ENDS);
    const List axes = checked_axes(b, input_list(b, s, AXES), rank_of(b, x));
    const List steps = input_list(b, s, STEPS);
    if (ends.count != starts.count || axes.count < starts.count ||
        (steps.count > 0 && steps.count != starts.count))
        return refuse(b, "its starts, ends, axes and steps are not as many");
    for (int i = 0; i < starts.count; i++)
        x = slice_axis(b, x, (int)axes.items[i], starts.items[i], ends.items[i],
                       steps.count > 0 ? steps.items[i] : 1);
    return x;
}

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_WRAP, PAD_REFLECT } PadMode;

// Pads with x's own elements.
static ValueId continued(Builder *b, ValueId x, int axis, int64_t before, int64_t after,
                         PadMode mode) {
    x = padded(b, x, axis, before < 0 ? before : 0, after < 0 ? after : 0, NO_VALUE);
    if (before <= 0 && after <= 0) return x;
    const int64_t length = (int64_t)length_along(b, x, axis);
    if (length == 0) return mismatch(b, "axis %d has no elements to pad it with", axis);
    const double last = (double)length - 1;
    ValueId index =
        counting(b, -clamped(before, 0, MAX_ELEMENTS), length + clamped(after, 0, MAX_ELEMENTS), 1);
    if (mode == PAD_EDGE) {
        index = build(b, "clamp", ON(index), WITH({"min", 0}, {"max", last}));
    } else if (mode == PAD_WRAP) {
        index = modulo(b, index, scalar(b, (double)length, DATATYPE_INT64));
    } else {
        const ValueId period = scalar(b, fmax(2 * last, 1), DATATYPE_INT64);
        index = modulo(b, index, period);
        index = binary(b, "minimum", index, binary(b, "sub", period, index));
    }
    return selected(b, x, axis, index);
}

static ValueId pad(Builder *b, const Step *s) {
    enum { PADS = 1, VALUE, AXES };
    ValueId x = s->in[0];
    const PadMode mode = (PadMode)choice_of(s, "mode");
    const List pads = input_list(b, s, PADS);
    const List axes = checked_axes(b, input_list(b, s, AXES), rank_of(b, x));
    if (pads.count != 2 * axes.count) return refuse(b, "it needs two pads for each axis");
    check_same_type(b, x, s->in[VALUE]);
    const ValueId value = s->in[VALUE] == NO_VALUE ? scalar(b, 0, datatype_of(b, x))
                                                   : reshaped(b, s->in[VALUE], (Shape){0});
    for (int i = 0; i < axes.count; i++) {
        const int axis = (int)axes.items[i];
        const int64_t before = pads.items[i];
        const int64_t after = pads.items[axes.count + i];
        x = mode == PAD_CONSTANT ? padded(b, x, axis, before, after, value)
                                 : continued(b, x, axis, before, after, mode);
    }
    return x;
}

// In the mode DCR, the place within a block is the outer part of the depth.
static ValueId depth_to_space(Builder *b, const Step *s) {
    if (!check_rank(b, s->in[0], 4, 4)) return NO_VALUE;
    const size_t block = (size_t)integer_of(s, "blocksize");
    const size_t channels = length_along(b, s->in[0], 1) / block / block;
    const bool is_dcr = choice_of(s, "mode") == 0;
    const Shape depth =
        is_dcr ? SHAPE(b, block, block, channels) : SHAPE(b, channels, block, block);
    const ValueId y = permuted(b, split_axis(b, s->in[0], 1, depth),
                               is_dcr ? ORDER(0, 3, 4, 1, 5, 2) : ORDER(0, 1, 4, 2, 5, 3));
    return merge_axes(b, merge_axes(b, y, 4, 6), 2, 4);
}

static ValueId space_to_depth(Builder *b, const Step *s) {
    ValueId x = s->in[0];
    if (!check_rank(b, x, 4, 4)) return NO_VALUE;
    const size_t block = (size_t)integer_of(s, "blocksize");
    for (int axis = 3; axis >= 2; axis--)
        x = split_axis(b, x, axis, SHAPE(b, length_along(b, x, axis) / block, block));
    const bool is_dcr = choice_of(s, "mode") == 0;
    return merge_axes(b, permuted(b, x, is_dcr ? ORDER(0, 3, 5, 1, 2, 4) : ORDER(0, 1, 3, 5, 2, 4)),
                      1, 4);
}

// Each element's column minus its row.
static ValueId diagonals(Builder *b, ValueId x) {
    const int rank = rank_of(b, x);
    if (rank < 2) return refuse(b, "it takes matrices");
    return binary(b, "sub", positions_along(b, length_along(b, x, rank - 1), 1, 2),
                  positions_along(b, length_along(b, x, rank - 2), 0, 2));
}

static ValueId triangle(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    const ValueId k =
        s->in[1] == NO_VALUE ? scalar(b, 0, DATATYPE_INT64) : reshaped(b, s->in[1], (Shape){0});
    const ValueId is_kept = binary(b, integer_of(s, "upper") ? "ge" : "le", diagonals(b, x), k);
    return where(b, is_kept, x, scalar(b, 0, datatype_of(b, x)));
}

static ValueId eye_like(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    check_rank(b, x, 0, 2);
    return cast(b, with_number(b, "eq", diagonals(b, x), (double)integer_of(s, "k")),
                attribute_of(s, "dtype") ? onnx_datatype(integer_of(s, "dtype"))
                                         : datatype_of(b, x));
}

// clang-format off
#define ANY(name, kind, fallback) {name, kind, fallback, -INFINITY, INFINITY}
#define BLOCKS {INTEGER("blocksize", REQUIRED, 1, ANY_LENGTH), CHOICE("mode", "DCR", "CRD")}

static const OnnxRule rules[] = {
    {"Concat", 4, {1, ANY_NUMBER}, concat, .attributes = {AXIS(REQUIRED)}},
    {"Constant", 1,
     .attributes = {{"value", ONNX_TENSOR}, ANY("value_int", ONNX_INT, 0),
                    ANY("value_ints", ONNX_INTS, 0), ANY("value_float", ONNX_FLOAT, 0),
                    ANY("value_floats", ONNX_FLOATS, 0)}},
    {"ConstantOfShape", 9, {1, 1}, constant_of_shape, .shaping = INPUT(0),
     .attributes = {{"value", ONNX_TENSOR}}},
    {"DepthToSpace", 1, {1, 1}, depth_to_space, .attributes = BLOCKS},
    {"Expand", 8, {2, 2}, broadcast, .shaping = INPUT(1)},
    {"EyeLike", 9, {1, 1}, eye_like, .unread = INPUT(0),
     .attributes = {TYPE("dtype", 0), ANY("k", ONNX_INT, 0)}},
    {"Flatten", 1, {1, 1}, flatten, .attributes = {AXIS(1)}},
    {"Identity", 1, {1, 1}, identity},
    {"Pad", 11, {2, 4}, pad, .shaping = INPUT(1) | INPUT(3), .takes_numbers = true,
     .attributes = {CHOICE("mode", "constant", "edge", "wrap", "reflect")}},
    {"Range", 11, {3, 3}, range, .shaping = INPUT(0) | INPUT(1) | INPUT(2),
     .attributes = {TYPE("stash_type", 1)}},
    {"Reshape", 5, {2, 2}, reshape, .attributes = {FLAG("allowzero", 0)}, .shaping = INPUT(1)},
    {"Shape", 1, {1, 1}, lengths, .unread = INPUT(0),
     .attributes = {ANY("start", ONNX_INT, 0), ANY("end", ONNX_INT, MAX_RANK)}},
    {"Size", 1, {1, 1}, size, .unread = INPUT(0)},
    {"Slice", 10, {3, 5}, slice, .shaping = INPUT(1) | INPUT(2) | INPUT(3) | INPUT(4)},
    {"SpaceToDepth", 1, {1, 1}, space_to_depth, .attributes = BLOCKS},
    {"Split", 2, {1, 2}, split, .more_outputs = ANY_NUMBER, .shaping = INPUT(1),
     .attributes = {AXIS(0), INTEGERS("split", 0, MAX_ELEMENTS),
                    INTEGER("num_outputs", 1, 1, MAX_NODES)}},
    {"Squeeze", 1, {1, 2}, squeeze, .attributes = {AXES("axes")}, .shaping = INPUT(1)},
    {"Tile", 6, {2, 2}, tile, .shaping = INPUT(1)},
    {"Transpose", 1, {1, 1}, transpose, .attributes = {AXES("perm")}},
    {"Trilu", 14, {1, 2}, triangle, .attributes = {FLAG("upper", 1)}},
    {"Unsqueeze", 1, {1, 2}, unsqueeze, .attributes = {AXES("axes")}, .shaping = INPUT(1)},
};
// clang-format on

const OnnxRules layout_rules = {rules, COUNT_OF(rules)};
