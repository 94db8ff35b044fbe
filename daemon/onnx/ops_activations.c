#include "daemon/onnx/phrases.h"

static ValueId plain(Builder *b, const Step *s) {
    return unary(b, s->node->rule->ours, s->in[0]);
}

static ValueId relu(Builder *b, const Step *s) {
    return is_float(b, s->in[0]) ? plain(b, s) : with_number(b, "maximum", s->in[0], 0);
}

static ValueId leaky_relu(Builder *b, const Step *s) {
    return build(b, "leaky_relu", ON(s->in[0]), WITH({"negative_slope", real_of(s, "alpha")}));
}

static ValueId with_alpha(Builder *b, const Step *s) {
    return build(b, s->node->rule->ours, ON(s->in[0]), WITH({"alpha", real_of(s, "alpha")}));
}

static ValueId selu(Builder *b, const Step *s) {
    return with_number(b, "mul", with_alpha(b, s), real_of(s, "gamma"));
}

static ValueId prelu(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    check_same_type(b, x, s->in[1]);
    return where(b, with_number(b, "gt", x, 0), x, binary(b, "mul", x, s->in[1]));
}

// Above 40, x is the result even in FP64.
static ValueId softplus(Builder *b, const Step *s) {
    return build(b, "softplus", ON(s->in[0]), WITH({"threshold", 40}));
}

static ValueId hard_sigmoid(Builder *b, const Step *s) {
    const double alpha = real_of(s, "alpha");
    const double beta = real_of(s, "beta");
    if ((float)alpha == 1 / 6.0F && beta == 0.5) return unary(b, "hardsigmoid", s->in[0]);
    check_floats(b, s->in[0]);
    const ValueId line = with_number(b, "add", with_number(b, "mul", s->in[0], alpha), beta);
    return build(b, "clamp", ON(line), WITH({"min", 0}, {"max", 1}));
}

static ValueId thresholded_relu(Builder *b, const Step *s) {
    return build(b, "threshold", ON(s->in[0]),
                 WITH({"threshold", real_of(s, "alpha")}, {"value", 0}));
}

static ValueId shrink(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    const double bias = real_of(s, "bias");
    const double lambd = real_of(s, "lambd");
    check_floats(b, x);
    const ValueId above = where(b, with_number(b, "gt", x, lambd), with_number(b, "sub", x, bias),
                                scalar(b, 0, datatype_of(b, x)));
    return where(b, with_number(b, "lt", x, -lambd), with_number(b, "add", x, bias), above);
}

static ValueId gated(Builder *b, const Step *s, ValueId gate) {
    return s->in[1] == NO_VALUE ? gate : binary(b, "mul", gate, s->in[1]);
}

static ValueId gelu(Builder *b, const Step *s) {
    const int form = choice_of(s, "approximate");
    return gated(b, s, build(b, "gelu", ON(s->in[0]), WITH({"approximate", form})));
}

static ValueId swish(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    const double alpha = real_of(s, "alpha");
    if (alpha == 1) return gated(b, s, unary(b, "silu", x));
    return gated(b, s, binary(b, "mul", x, unary(b, "sigmoid", with_number(b, "mul", x, alpha))));
}

static ValueId softmax(Builder *b, ValueId x, int axis) {
    return build(b, "softmax", ON(x), WITH({"dim", axis}));
}

static ValueId hardmax(Builder *b, ValueId x, int axis) {
    const ValueId peak = build(b, "argmax", ON(x), WITH({"dim", axis}, {"keepdim", true}));
    const ValueId positions = positions_along(b, length_along(b, x, axis), axis, rank_of(b, x));
    return cast(b, binary(b, "eq", positions, peak), datatype_of(b, x));
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

// Before opset 13, these work on all the axes from `axis` on, which by default is 1.
static ValueId along_axis(Builder *b, const Step *s) {
    static ValueId (*const functions[])(Builder *, ValueId, int) = {softmax, log_softmax, hardmax};
    const Shape shape = shape_of(b, s->in[0]);
    const bool flattens = s->blueprint->opset < 13;
    const int axis =
        flattens && !attribute_of(s, "axis") ? checked_axis(b, 1, shape.rank) : axis_of_step(b, s);
    const ValueId x = flattens ? merge_axes(b, s->in[0], axis, shape.rank) : s->in[0];
    return view(b, functions[s->node->rule->variant](b, x, axis), shape);
}

#define APPROXIMATE CHOICE("approximate", "none", "tanh")

// clang-format off
static const OnnxRule rules[] = {
    {"Celu", 12, {1, 1}, with_alpha, "celu", {{"alpha", ONNX_FLOAT, 1, FLT_MIN, FLT_MAX}}},
    {"Elu", 1, {1, 1}, with_alpha, "elu", {NUMBER("alpha", 1)}},
    {"GeGLU", 29, {2, 2}, gelu, .attributes = {APPROXIMATE}, .widens = true},
    {"Gelu", 20, {1, 1}, gelu, .attributes = {APPROXIMATE}},
    {"HardSigmoid", 1, {1, 1}, hard_sigmoid, .widens = true,
     .attributes = {NUMBER("alpha", 0.2), NUMBER("beta", 0.5)}},
    {"HardSwish", 14, {1, 1}, plain, "hardswish"},
    {"Hardmax", 1, {1, 1}, along_axis, .variant = HARDMAX, .attributes = {AXIS(-1)}},
    {"LeakyRelu", 1, {1, 1}, leaky_relu, .attributes = {NUMBER("alpha", 0.01)}},
    {"LogSoftmax", 1, {1, 1}, along_axis, .variant = LOG_SOFTMAX, .attributes = {AXIS(-1)}},
    {"Mish", 18, {1, 1}, plain, "mish"},
    {"PRelu", 7, {2, 2}, prelu},
    {"Relu", 1, {1, 1}, relu, "relu"},
    {"Selu", 6, {1, 1}, selu, "elu", .widens = true,
     .attributes = {NUMBER("alpha", 1.67326319), NUMBER("gamma", 1.05070102)}},
    {"Shrink", 9, {1, 1}, shrink, .widens = true,
     .attributes = {NUMBER("bias", 0), NUMBER("lambd", 0.5)}},
    {"Sigmoid", 1, {1, 1}, plain, "sigmoid"},
    {"Softmax", 1, {1, 1}, along_axis, .variant = SOFTMAX, .attributes = {AXIS(-1)}},
    {"Softplus", 1, {1, 1}, softplus},
    {"Softsign", 1, {1, 1}, plain, "softsign"},
    {"SwiGLU", 28, {2, 2}, swish, .attributes = {NUMBER("alpha", 1)}, .widens = true},
    {"Swish", 24, {1, 1}, swish, .attributes = {NUMBER("alpha", 1)}, .widens = true},
    {"Tanh", 1, {1, 1}, plain, "tanh"},
    {"ThresholdedRelu", 10, {1, 1}, thresholded_relu, .attributes = {NUMBER("alpha", 1)}},
};
// clang-format on

const OnnxRules activation_rules = {rules, COUNT_OF(rules)};
