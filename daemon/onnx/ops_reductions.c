#include "daemon/onnx/phrases.h"

#include <inttypes.h>

// Over the axes whose bits are set, which it keeps with a length of 1. The type may change.
typedef ValueId Reducer(Builder *b, ValueId x, unsigned axes);

static size_t reduced_count(const Builder *b, ValueId x, unsigned axes) {
    size_t count = 1;
    for (int i = 0; i < rank_of(b, x); i++) count *= axes >> i & 1 ? length_along(b, x, i) : 1;
    return count;
}

// What a reduction of no elements gives.
static ValueId neutral(Builder *b, ValueId x, unsigned axes, double value) {
    Shape shape = shape_of(b, x);
    for (int i = 0; i < shape.rank; i++)
        if (axes >> i & 1) shape.dims[i] = 1;
    return filled(b, value, datatype_of(b, x), shape);
}

static ValueId as_floats(Builder *b, ValueId x) {
    return is_float(b, x) ? widen(b, x) : cast(b, x, DATATYPE_FP64);
}

static ValueId sum(Builder *b, ValueId x, unsigned axes) {
    return reduce(b, "sum", x, axes);
}

static ValueId mean(Builder *b, ValueId x, unsigned axes) {
    if (is_float(b, x)) return reduce(b, "mean", x, axes);
    const ValueId total = sum(b, x, axes);
    const ValueId count = scalar(b, (double)reduced_count(b, x, axes), datatype_of(b, total));
    return integer_binary(b, INTEGER_QUOTIENT, total, count);
}

static ValueId maximum(Builder *b, ValueId x, unsigned axes) {
    return reduced_count(b, x, axes) > 0 ? reduce(b, "amax", x, axes)
                                         : neutral(b, x, axes, -(double)INFINITY);
}

static ValueId minimum(Builder *b, ValueId x, unsigned axes) {
    return reduced_count(b, x, axes) > 0 ? reduce(b, "amin", x, axes)
                                         : neutral(b, x, axes, INFINITY);
}

// Multiplies one half by the other until one element is left.
static ValueId product(Builder *b, ValueId x, unsigned axes) {
    if (reduced_count(b, x, axes) == 0) return neutral(b, x, axes, 1);
    x = widen(b, x);
    for (int axis = 0; axis < rank_of(b, x); axis++) {
        while (axes >> axis & 1 && length_along(b, x, axis) > 1 && !has_failed(b)) {
            const size_t length = length_along(b, x, axis);
            const size_t half = length / 2;
            const ValueId pieces[] = {
                binary(b, "mul", sliced(b, x, axis, 0, half), sliced(b, x, axis, half, 2 * half)),
                sliced(b, x, axis, 2 * half, length)};
            x = joined(b, pieces, 1 + length % 2, axis);
        }
    }
    return x;
}

static ValueId l1_norm(Builder *b, ValueId x, unsigned axes) {
    return sum(b, unary(b, "abs", x), axes);
}

static ValueId sum_of_squares(Builder *b, ValueId x, unsigned axes) {
    return sum(b, unary(b, "square", widen(b, x)), axes);
}

static ValueId l2_norm(Builder *b, ValueId x, unsigned axes) {
    return norm_root(b, sum_of_squares(b, as_floats(b, x), axes), 2);
}

static ValueId log_sum(Builder *b, ValueId x, unsigned axes) {
    return unary(b, "log", sum(b, as_floats(b, x), axes));
}

static ValueId log_sum_exp(Builder *b, ValueId x, unsigned axes) {
    return reduce(b, "logsumexp", as_floats(b, x), axes);
}

typedef enum { SUM, MEAN, MAX, MIN, PRODUCT, L1, L2, SQUARES, LOG_SUM, LOG_SUM_EXP } Reduction;

static Reducer *const reducers[] = {[SUM] = sum,         [MEAN] = mean,
                                    [MAX] = maximum,     [MIN] = minimum,
                                    [PRODUCT] = product, [L1] = l1_norm,
                                    [L2] = l2_norm,      [SQUARES] = sum_of_squares,
                                    [LOG_SUM] = log_sum, [LOG_SUM_EXP] = log_sum_exp};

static ValueId reduced(Builder *b, const Step *s, unsigned axes) {
    const ValueId result = reducers[s->node->rule->variant](b, s->in[0], axes);
    return converted(b, result, datatype_of(b, s->in[0]));
}

static ValueId as_kept(Builder *b, const Step *s, ValueId result, unsigned axes) {
    return integer_of(s, "keepdims") ? result : without_axes(b, result, axes);
}

static ValueId reduction(Builder *b, const Step *s) {
    const int rank = rank_of(b, s->in[0]);
    const List listed = attribute_or_input(b, s, "axes", 1);
    const bool takes_all = listed.count == 0 && !integer_of(s, "noop_with_empty_axes");
    const unsigned axes = takes_all ? (1U << rank) - 1 : axis_bits(b, &listed, rank);
    return as_kept(b, s, reduced(b, s, axes), axes);
}

static ValueId global_pool(Builder *b, const Step *s) {
    check_rank(b, s->in[0], 2, MAX_RANK);
    return reduced(b, s, ~3U);
}

// A vector of zeros stays one.
static ValueId lp_normalization(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    check_floats(b, x);
    const ValueId norm =
        reducers[integer_of(s, "p") == 1 ? L1 : L2](b, x, 1U << axis_of_step(b, s));
    return binary(b, "div", x,
                  where(b, with_number(b, "eq", norm, 0), scalar(b, 1, datatype_of(b, x)), norm));
}

static ValueId peak(Builder *b, const Step *s) {
    const int axis = axis_of_step(b, s);
    const bool takes_last = integer_of(s, "select_last_index");
    const ValueId x = takes_last ? flipped(b, s->in[0], axis) : s->in[0];
    ValueId found = build(b, s->node->rule->ours, ON(x), WITH({"dim", axis}, {"keepdim", true}));
    if (takes_last)
        found = binary(b, "sub", scalar(b, (double)length_along(b, x, axis) - 1, DATATYPE_INT64),
                       found);
    return as_kept(b, s, found, 1U << axis);
}

static ValueId running_sum(Builder *b, const Step *s) {
    const Datatype datatype = datatype_of(b, s->in[0]);
    const int axis = checked_axis(b, known_integer(b, s, 1), rank_of(b, s->in[0]));
    const bool is_reversed = integer_of(s, "reverse");
    const int64_t shift = integer_of(s, "exclusive") * (is_reversed ? -1 : 1);
    const ValueId x = padded(b, s->in[0], axis, shift, -shift, scalar(b, 0, datatype));
    return converted(b, build(b, "cumsum", ON(x), WITH({"dim", axis}, {"reverse", is_reversed})),
                     datatype);
}

static ValueId top_k(Builder *b, const Step *s) {
    const int64_t k = known_integer(b, s, 1);
    const int axis = axis_of_step(b, s);
    if (k < 0 || k > (int64_t)length_along(b, s->in[0], axis))
        return mismatch(b, "it cannot take %" PRId64 " of %zu", k, length_along(b, s->in[0], axis));
    const ValueId values =
        build(b, "topk", ON(s->in[0]),
              WITH({"k", (double)k}, {"dim", axis}, {"largest", (double)integer_of(s, "largest")}));
    if (!has_failed(b)) s->out[1] = b->graph->nodes[b->graph->node_count - 1].outputs[1];
    return values;
}

// clang-format off
#define REDUCE(name, kind)                                                                         \
    {name, 1, {1, 2}, reduction, .variant = (kind), .shaping = INPUT(1),                           \
     .attributes = {AXES("axes"), FLAG("keepdims", 1), FLAG("noop_with_empty_axes", 0)}}
#define PEAK {AXIS(0), FLAG("keepdims", 1), FLAG("select_last_index", 0)}

static const OnnxRule rules[] = {
    {"ArgMax", 1, {1, 1}, peak, "argmax", PEAK},
    {"ArgMin", 1, {1, 1}, peak, "argmin", PEAK},
    {"CumSum", 11, {2, 2}, running_sum, .shaping = INPUT(1),
     .attributes = {FLAG("exclusive", 0), FLAG("reverse", 0)}},
    {"GlobalAveragePool", 1, {1, 1}, global_pool, .variant = MEAN},
    {"GlobalMaxPool", 1, {1, 1}, global_pool, .variant = MAX},
    {"LpNormalization", 1, {1, 1}, lp_normalization, .widens = true,
     .attributes = {AXIS(-1), INTEGER("p", 2, 1, 2)}},
    REDUCE("ReduceL1", L1),
    REDUCE("ReduceL2", L2),
    REDUCE("ReduceLogSum", LOG_SUM),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP),
    REDUCE("ReduceMax", MAX),
    REDUCE("ReduceMean", MEAN),
    REDUCE("ReduceMin", MIN),
    REDUCE("ReduceProd", PRODUCT),
    REDUCE("ReduceSum", SUM),
    REDUCE("ReduceSumSquare", SQUARES),
    {"TopK", 10, {2, 2}, top_k, .more_outputs = 1, .shaping = INPUT(1),
     .attributes = {AXIS(-1), FLAG("largest", 1), FLAG("sorted", 1)}},
};
// clang-format on

const OnnxRules reduction_rules = {rules, COUNT_OF(rules)};
