#include "daemon/onnx/phrases.h"

#include "daemon/graph/constants.h"
#include "kernels/math/scalar.h"
#include "kernels/ops/building.h"

void append_length(Builder *b, Shape *shape, int64_t length) {
    if (!has_failed(b)) b->status = shape_append(shape, length);
}

Shape shape_from(Builder *b, const size_t *lengths, size_t count) {
    Shape shape = {0};
    for (size_t i = 0; i < count; i++) append_length(b, &shape, (int64_t)lengths[i]);
    return shape;
}

size_t count_between(const Shape *shape, int first, int end) {
    size_t count = 1;
    for (int i = first; i < end; i++) count *= shape->dims[i];
    return count;
}

bool check_rank(Builder *b, ValueId x, int lowest, int highest) {
    const int rank = rank_of(b, x);
    if (rank < lowest) refuse(b, "an input has %d dimensions, and needs %d", rank, lowest);
    if (rank > highest) refuse(b, "an input has %d dimensions, and may have %d", rank, highest);
    return !has_failed(b);
}

bool check_floats(Builder *b, ValueId x) {
    if (!is_float(b, x)) refuse(b, "it takes floats, and not %s", datatype_name(datatype_of(b, x)));
    return !has_failed(b);
}

bool check_same_type(Builder *b, ValueId x, ValueId other) {
    if (other != NO_VALUE && datatype_of(b, x) != datatype_of(b, other))
        refuse(b, "its inputs are %s and %s, and must have one type",
               datatype_name(datatype_of(b, x)), datatype_name(datatype_of(b, other)));
    return !has_failed(b);
}

ValueId literal(Builder *b, Datatype datatype, Shape shape, const void *data) {
    ValueId id = NO_VALUE;
    if (!has_failed(b))
        b->status = graph_add_data(b->graph, b->origin, (ValueType){datatype, shape}, data, &id);
    return id;
}

ValueId scalar(Builder *b, double value, Datatype datatype) {
    if (datatype_is_float(datatype)) return constant(b, value, datatype);
    if (datatype == DATATYPE_BOOL) return constant(b, value > 0, datatype);
    const uint64_t highest =
        UINT64_MAX >> (64 - 8 * datatype_size(datatype) + datatype_is_signed_integer(datatype));
    const uint64_t element = value >= highest_integer(datatype)
                                 ? highest
                                 : (uint64_t)(int64_t)fmax(value, lowest_integer(datatype));
    return literal(b, datatype, (Shape){0}, &element); // its low bytes come first
}

ValueId with_number(Builder *b, const char *op, ValueId x, double number) {
    return binary(b, op, x, scalar(b, number, datatype_of(b, x)));
}

ValueId scaled(Builder *b, ValueId x, double factor) {
    return factor == 1 ? x : build(b, "scale", ON(x), WITH({"factor", factor}));
}

ValueId filled(Builder *b, double value, Datatype datatype, Shape shape) {
    return expand(b, scalar(b, value, datatype), shape);
}

ValueId counting(Builder *b, int64_t start, int64_t end, int64_t step) {
    if (step > 0 ? end < start : end > start) end = start;
    return build(b, "arange", (Arguments){0},
                 WITH({"start", (double)start}, {"end", (double)end}, {"step", (double)step},
                      {"datatype", DATATYPE_INT64}));
}

ValueId positions_along(Builder *b, size_t length, int axis, int rank) {
    Shape shape = {0};
    for (int i = 0; i < rank; i++) append_length(b, &shape, i == axis ? (int64_t)length : 1);
    return reshaped(b, counting(b, 0, (int64_t)length, 1), shape);
}

// ONNX leaves it open what a float that does not fit becomes, and that must be no error: T5 and
// MPNet cast log(0), and then discard it.
static ValueId saturated(Builder *b, ValueId x, Datatype datatype) {
    const double beyond = highest_integer(datatype) + 1;
    const ValueId raised = with_number(b, "maximum", widen(b, x), lowest_integer(datatype));
    const ValueId fitting = where(b, with_number(b, "lt", raised, beyond), raised,
                                  scalar(b, 0, datatype_of(b, raised)));
    return where(b, with_number(b, "ge", raised, beyond), scalar(b, beyond, datatype),
                 cast(b, fitting, datatype));
}

ValueId converted(Builder *b, ValueId x, Datatype datatype) {
    const Datatype from = datatype_of(b, x);
    if (datatype_is_float(from) && datatype_is_integer(datatype)) return saturated(b, x, datatype);
    const bool may_wrap = datatype_is_integer(from) && datatype_is_integer(datatype) &&
                          (lowest_integer(from) < lowest_integer(datatype) ||
                           highest_integer(from) > highest_integer(datatype));
    return may_wrap ? integer_wrapped(b, x, scalar(b, 0, datatype)) : cast(b, x, datatype);
}

ValueId modulo(Builder *b, ValueId x, ValueId divisor) {
    const ValueId quotient = integer_binary(b, INTEGER_QUOTIENT, x, divisor);
    const ValueId rest = binary(b, "sub", x, binary(b, "mul", quotient, divisor));
    const ValueId signs = binary(b, "mul", unary(b, "sign", rest), unary(b, "sign", divisor));
    return where(b, with_number(b, "lt", signs, 0), binary(b, "add", rest, divisor), rest);
}

ValueId norm_root(Builder *b, ValueId x, double degree) {
    const Datatype datatype = datatype_of(b, x);
    const ValueId is_zero = with_number(b, "eq", x, 0);
    const ValueId safe = where(b, is_zero, scalar(b, 1, datatype), x);
    return where(b, is_zero, scalar(b, 0, datatype),
                 degree == 2 ? unary(b, "sqrt", safe) : with_number(b, "pow", safe, 1 / degree));
}

// The sum of the exponentials is 1 + rest, and the 1 is never added.
ValueId log_softmax(Builder *b, ValueId x, int axis) {
    if (!check_floats(b, x) || length_along(b, x, axis) == 0) return x;
    const unsigned bit = 1U << axis;
    const ValueId wide = widen(b, x);
    const ValueId shifted =
        binary(b, "sub", wide, reduce(b, "amax", unary(b, "detach", wide), bit));
    const ValueId peaks = cast(b, with_number(b, "eq", shifted, 0), datatype_of(b, wide));
    const ValueId others = reduce(b, "sum", binary(b, "sub", unary(b, "exp", shifted), peaks), bit);
    const ValueId ties = with_number(b, "sub", reduce(b, "sum", peaks, bit), 1);
    const ValueId y = binary(b, "sub", shifted, unary(b, "log1p", binary(b, "add", others, ties)));
    return cast(b, y, datatype_of(b, x));
}

ValueId reshaped(Builder *b, ValueId x, Shape shape) {
    const Shape own = shape_of(b, x);
    if (shape_count(&own) == shape_count(&shape)) return view(b, x, shape);
    return mismatch(b, "the shape %s cannot become %s", shape_text(&own).text,
                    shape_text(&shape).text);
}

static ValueId replace_axes(Builder *b, ValueId x, int first, int end, const Shape *lengths) {
    const Shape own = shape_of(b, x);
    Shape shape = shape_leading(&own, first);
    for (int i = 0; i < lengths->rank; i++) append_length(b, &shape, (int64_t)lengths->dims[i]);
    for (int i = 0; i < own.rank; i++)
        if (i >= end) append_length(b, &shape, (int64_t)own.dims[i]);
    return reshaped(b, x, shape);
}

ValueId split_axis(Builder *b, ValueId x, int axis, Shape lengths) {
    return replace_axes(b, x, axis, axis + 1, &lengths);
}

ValueId merge_axes(Builder *b, ValueId x, int first, int end) {
    const Shape own = shape_of(b, x);
    return replace_axes(b, x, first, end, &(Shape){1, {count_between(&own, first, end)}});
}

ValueId without_axes(Builder *b, ValueId x, unsigned axes) {
    Shape shape = shape_of(b, x);
    for (int i = shape.rank - 1; i >= 0; i--) {
        if (!(axes >> i & 1)) continue;
        if (shape.dims[i] != 1)
            mismatch(b, "axis %d has a length of %zu, and not 1", i, shape.dims[i]);
        shape = shape_without(&shape, i);
    }
    return view(b, x, shape);
}

ValueId by_channel(Builder *b, ValueId x, int rank) {
    Shape shape = shape_of(b, x);
    if (!check_rank(b, x, 1, 1)) return NO_VALUE;
    while (shape.rank < rank - 1) shape.dims[shape.rank++] = 1;
    return view(b, x, shape);
}

ValueId permuted(Builder *b, ValueId x, Dimensions order) {
    bool moves = order.count != rank_of(b, x);
    for (int i = 0; i < order.count; i++) moves |= order.items[i] != i;
    return moves ? build(b, "permute", ON(x), WITH({"dims", .dimensions = order})) : x;
}

ValueId sliced(Builder *b, ValueId x, int axis, size_t start, size_t end) {
    if (start == 0 && end == length_along(b, x, axis)) return x;
    return build(b, "slice", ON(x),
                 WITH({"dim", axis}, {"start", (double)start}, {"end", (double)end}));
}

ValueId selected(Builder *b, ValueId x, int axis, ValueId index) {
    return build(b, "index_select", ON(x, index), WITH({"dim", axis}));
}

ValueId flipped(Builder *b, ValueId x, int axis) {
    return selected(b, x, axis, counting(b, (int64_t)length_along(b, x, axis) - 1, -1, -1));
}

ValueId joined(Builder *b, const ValueId *pieces, size_t count, int axis) {
    if (count == 1) return pieces[0];
    Attribute dim;
    attribute_set(&dim, 0, PARAMETER_INTEGER, axis);
    const Node node = {operator_find("concat"), b->origin, .input_count = count, .attributes = &dim,
                       .attribute_count = 1};
    ValueId result = NO_VALUE;
    build_again(b, &node, pieces, &result);
    return result;
}

static ValueId border(Builder *b, ValueId x, int axis, int64_t length, ValueId value) {
    const Shape own = shape_of(b, x);
    Shape shape = {0};
    for (int i = 0; i < own.rank; i++)
        append_length(b, &shape, i == axis ? length : (int64_t)own.dims[i]);
    return expand(b, value, shape);
}

ValueId padded(Builder *b, ValueId x, int axis, int64_t before, int64_t after, ValueId value) {
    ValueId pieces[3];
    size_t count = 0;
    if (before > 0) pieces[count++] = border(b, x, axis, before, value);
    pieces[count++] = x;
    if (after > 0) pieces[count++] = border(b, x, axis, after, value);
    x = joined(b, pieces, count, axis);
    const size_t length = length_along(b, x, axis);
    const size_t start = before < 0 ? 0 - (size_t)before : 0;
    const size_t cut = after < 0 ? 0 - (size_t)after : 0;
    if (start > length || cut > length - start)
        return mismatch(b, "the pads cut off more than the %zu elements of axis %d", length, axis);
    return sliced(b, x, axis, start, length - cut);
}
