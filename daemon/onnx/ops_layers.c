// Normalization, dropout and losses.
#include "daemon/onnx/phrases.h"

enum { X, SCALE, BIAS };

// Either may be absent.
static ValueId affine(Builder *b, ValueId x, ValueId scale, ValueId bias) {
    if (scale != NO_VALUE) x = binary(b, "mul", x, scale);
    return bias == NO_VALUE ? x : binary(b, "add", x, bias);
}

static bool is_absent_or(const Builder *b, ValueId x, const Shape *shape) {
    return x == NO_VALUE || shape_equal(&graph_type(b->graph, x)->shape, shape);
}

// By layer_norm or rms_norm, over the axes from `first` on.
static ValueId normalized(Builder *b, const char *op, const ValueId *in, int first, double eps) {
    const Shape whole = shape_of(b, in[X]);
    const Shape shape = shape_from(b, whole.dims + first, (size_t)(whole.rank - first));
    const Keyword *keywords = WITH({"normalized_shape", .shape = &shape}, {"eps", eps});
    if (is_absent_or(b, in[SCALE], &shape) && is_absent_or(b, in[BIAS], &shape))
        return build(b, op, ON(in[X], in[SCALE], in[BIAS]), keywords);
    const ValueId y = affine(b, build(b, op, ON(widen(b, in[X])), keywords), widen(b, in[SCALE]),
                             widen(b, in[BIAS]));
    return cast(b, y, datatype_of(b, in[X]));
}

static ValueId variance_about(Builder *b, ValueId x, ValueId mean, unsigned axes) {
    return reduce(b, "mean", unary(b, "square", binary(b, "sub", x, mean)), axes);
}

static ValueId layer_norm(Builder *b, const Step *s) {
    const int axis = axis_of_step(b, s);
    const double eps = real_of(s, "epsilon");
    if (is_wanted(s, 1) || is_wanted(s, 2)) {
        const ValueId x = cast(b, s->in[X], DATATYPE_FP32);
        s->out[1] = reduce(b, "mean", x, ~0U << axis);
        const ValueId variance = variance_about(b, x, s->out[1], ~0U << axis);
        s->out[2] = unary(b, "rsqrt", with_number(b, "add", variance, eps));
    }
    return normalized(b, "layer_norm", s->in, axis, eps);
}

// The result has the scale's type.
static ValueId rms_norm(Builder *b, const Step *s) {
    const int axis = axis_of_step(b, s);
    const double eps = real_of(s, "epsilon");
    const Datatype datatype = datatype_of(b, s->in[SCALE]);
    if (datatype == datatype_of(b, s->in[X])) return normalized(b, "rms_norm", s->in, axis, eps);
    const ValueId y =
        normalized(b, "rms_norm", (ValueId[]){s->in[X], NO_VALUE, NO_VALUE}, axis, eps);
    return binary(b, "mul", cast(b, y, datatype), s->in[SCALE]);
}

// InstanceNormalization has a group for each channel.
static ValueId group_norm(Builder *b, const Step *s) {
    const Shape shape = shape_of(b, s->in[X]);
    if (!check_rank(b, s->in[X], 2, MAX_RANK)) return NO_VALUE;
    ValueId x = s->in[X];
    if (attribute_of(s, "num_groups")) {
        const size_t groups = (size_t)integer_of(s, "num_groups");
        x = split_axis(b, x, 1, SHAPE(b, groups, shape.dims[1] / groups));
    }
    x = merge_axes(b, x, 2, rank_of(b, x));
    x = build(b, "layer_norm", ON(x), WITH({"eps", real_of(s, "epsilon")}));
    return affine(b, view(b, x, shape), by_channel(b, s->in[SCALE], shape.rank),
                  by_channel(b, s->in[BIAS], shape.rank));
}

static ValueId batch_norm(Builder *b, const Step *s) {
    enum { MEAN = 3, VARIANCE, COUNT };
    Datatype datatype = datatype_of(b, s->in[X]);
    for (int i = SCALE; i < COUNT; i++)
        if (datatype_of(b, s->in[i]) != datatype) datatype = datatype_computed(datatype);
    ValueId in[COUNT];
    for (int i = X; i < COUNT; i++) in[i] = cast(b, s->in[i], datatype);
    const ValueId y = build(b, "batch_norm", ON(in[X], in[MEAN], in[VARIANCE], in[SCALE], in[BIAS]),
                            WITH({"eps", real_of(s, "epsilon")}));
    return cast(b, y, datatype_of(b, s->in[X]));
}

static ValueId standardize(Builder *b, const Step *s) {
    const ValueId x = s->in[X];
    const int rank = rank_of(b, x);
    const List listed = checked_axes(
        b, attribute_of(s, "axes") ? attribute_list(b, s, "axes") : (List){3, {0, 2, 3}}, rank);
    const unsigned axes = axis_bits(b, &listed, rank);
    check_floats(b, x);
    const ValueId mean = reduce(b, "mean", x, axes);
    const ValueId deviation = norm_root(b, variance_about(b, x, mean, axes), 2);
    return binary(b, "div", binary(b, "sub", x, mean),
                  with_number(b, "add", deviation, real_of(s, "epsilon")));
}

static ValueId dropout(Builder *b, const Step *s) {
    enum { TRAINING = 2 };
    if (s->in[TRAINING] != NO_VALUE && known_integer(b, s, TRAINING))
        return refuse(b, "training_mode is not supported");
    s->out[1] = filled(b, true, DATATYPE_BOOL, shape_of(b, s->in[X]));
    return s->in[X];
}

static ValueId class_loss(Builder *b, const Step *s, ValueId log_probabilities) {
    check_rank(b, log_probabilities, 2, MAX_RANK);
    const ValueId loss = build(b, "nll_loss", ON(log_probabilities, s->in[1], s->in[2]),
                               WITH({"reduction", choice_of(s, "reduction")},
                                    {"ignore_index", (double)integer_of(s, "ignore_index")}));
    return cast(b, loss, datatype_of(b, s->in[X]));
}

static ValueId nll_loss(Builder *b, const Step *s) {
    return class_loss(b, s, s->in[X]);
}

static ValueId cross_entropy(Builder *b, const Step *s) {
    check_rank(b, s->in[X], 2, MAX_RANK);
    s->out[1] = log_softmax(b, s->in[X], 1);
    return class_loss(b, s, s->out[1]);
}

// clang-format off
#define EPSILON(fallback) {"epsilon", ONNX_FLOAT, fallback, 0, FLT_MAX}
#define NORM {AXIS(-1), EPSILON(1e-5), ONLY("stash_type", 1)}
// The reductions are in the order of nll_loss's.
#define LOSS {CHOICE("reduction", "mean", "sum", "none"),                                          \
              INTEGER("ignore_index", -LARGEST_INTEGER, -LARGEST_INTEGER, LARGEST_INTEGER)}

static const OnnxRule rules[] = {
    {"BatchNormalization", 9, {5, 5}, batch_norm, .statistics = INPUT(3) | INPUT(4),
     .attributes = {EPSILON(1e-5), NUMBER("momentum", 0.9), ONLY("training_mode", 0)}},
    {"Dropout", 10, {1, 3}, dropout, .more_outputs = 1, .shaping = INPUT(2), .takes_numbers = true,
     .attributes = {NUMBER("ratio", 0.5), INTEGER("seed", 0, -INFINITY, INFINITY)}},
    {"GroupNormalization", 21, {3, 3}, group_norm, .widens = true,
     .attributes = {INTEGER("num_groups", REQUIRED, 1, ANY_LENGTH), EPSILON(1e-5),
                    ONLY("stash_type", 1)}},
    {"InstanceNormalization", 6, {3, 3}, group_norm, .attributes = {EPSILON(1e-5)}, .widens = true},
    {"LayerNormalization", 17, {2, 3}, layer_norm, .attributes = NORM, .more_outputs = 2},
    {"MeanVarianceNormalization", 9, {1, 1}, standardize, .widens = true,
     .attributes = {AXES("axes"), EPSILON(1e-9)}},
    {"NegativeLogLikelihoodLoss", 12, {2, 3}, nll_loss, .attributes = LOSS, .indices = 1,
     .statistics = INPUT(2)},
    {"RMSNormalization", 23, {2, 2}, rms_norm, .attributes = NORM},
    {"SoftmaxCrossEntropyLoss", 12, {2, 3}, cross_entropy, .more_outputs = 1,
     .statistics = INPUT(2), .indices = 1, .attributes = LOSS},
};
// clang-format on

const OnnxRules layer_rules = {rules, COUNT_OF(rules)};
