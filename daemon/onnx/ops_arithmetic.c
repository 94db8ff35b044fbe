// Arithmetic, logic and casts.
#include "daemon/onnx/phrases.h"

static ValueId same_unary(Builder *b, const Step *s) {
    return unary(b, s->node->rule->ours, s->in[0]);
}

static ValueId float_unary(Builder *b, const Step *s) {
    return check_floats(b, s->in[0]) ? same_unary(b, s) : NO_VALUE;
}

// From the left, over any number of inputs.
static ValueId fold(Builder *b, const Step *s) {
    ValueId result = s->in[0];
    for (size_t i = 1; i < s->node->input_count && check_same_type(b, s->in[0], s->in[i]); i++)
        result = binary(b, s->node->rule->ours, result, s->in[i]);
    return result;
}

static ValueId mean(Builder *b, const Step *s) {
    check_floats(b, s->in[0]);
    return with_number(b, "div", fold(b, s), (double)s->node->input_count);
}

static ValueId on_integers(Builder *b, const Step *s, ElementKind kind) {
    check_same_type(b, s->in[0], s->in[1]);
    return integer_binary(b, kind, s->in[0], s->in[1]);
}

static ValueId divide(Builder *b, const Step *s) {
    return is_float(b, s->in[0]) ? fold(b, s) : on_integers(b, s, INTEGER_QUOTIENT);
}

static ValueId mod(Builder *b, const Step *s) {
    const ValueId *in = s->in;
    if (is_float(b, in[0])) return refuse(b, "it is supported for integers only");
    if (!integer_of(s, "fmod") && check_same_type(b, in[0], in[1])) return modulo(b, in[0], in[1]);
    return binary(b, "sub", in[0], binary(b, "mul", on_integers(b, s, INTEGER_QUOTIENT), in[1]));
}

// The exponent may have any type, and the result has the base's.
static ValueId power(Builder *b, const Step *s) {
    const Datatype base = datatype_of(b, s->in[0]);
    const Datatype exponent = datatype_of(b, s->in[1]);
    Datatype common = base;
    if (exponent != base && datatype_is_float(base))
        common = datatype_computed(base);
    else if (exponent != base)
        common = datatype_is_float(exponent) ? DATATYPE_FP64 : DATATYPE_INT64;
    const ValueId result =
        binary(b, "pow", converted(b, s->in[0], common), converted(b, s->in[1], common));
    return converted(b, result, base);
}

static ValueId reciprocal(Builder *b, const Step *s) {
    check_floats(b, s->in[0]);
    return binary(b, "div", scalar(b, 1, datatype_of(b, s->in[0])), s->in[0]);
}

static ValueId ceiling(Builder *b, const Step *s) {
    return unary(b, "neg", unary(b, "floor", unary(b, "neg", s->in[0])));
}

// Halves go to the even neighbour.
static ValueId nearest(Builder *b, const Step *s) {
    const ValueId below = unary(b, "floor", s->in[0]);
    const ValueId rest = binary(b, "sub", s->in[0], below);
    const ValueId half = with_number(b, "mul", below, 0.5);
    const ValueId is_odd = binary(b, "ne", half, unary(b, "floor", half));
    const ValueId goes_up =
        where(b, is_odd, with_number(b, "ge", rest, 0.5), with_number(b, "gt", rest, 0.5));
    return check_floats(b, s->in[0]) ? where(b, goes_up, with_number(b, "add", below, 1), below)
                                     : NO_VALUE;
}

static ValueId tangent(Builder *b, const Step *s) {
    return binary(b, "div", float_unary(b, s), unary(b, "cos", s->in[0]));
}

// With t = e^(x/2), these overflow only when the result does.
static ValueId hyperbolic_sine(Builder *b, const Step *s) {
    const ValueId half = with_number(b, "mul", s->in[0], 0.5);
    const ValueId back = unary(b, "neg", half);
    const ValueId sum = binary(b, "add", unary(b, "exp", half), unary(b, "exp", back));
    const ValueId difference = binary(b, "sub", unary(b, "expm1", half), unary(b, "expm1", back));
    check_floats(b, s->in[0]);
    return binary(b, "mul", with_number(b, "mul", sum, 0.5), difference);
}

static ValueId hyperbolic_cosine(Builder *b, const Step *s) {
    const ValueId t = unary(b, "exp", with_number(b, "mul", unary(b, "abs", s->in[0]), 0.5));
    const ValueId growing = binary(b, "mul", with_number(b, "mul", t, 0.5), t);
    check_floats(b, s->in[0]);
    return binary(b, "add", growing,
                  binary(b, "div", scalar(b, 0.25, datatype_of(b, growing)), growing));
}

static ValueId clip(Builder *b, const Step *s) {
    const ValueId *in = s->in;
    if (in[1] == NO_VALUE && in[2] == NO_VALUE) return in[0];
    check_same_type(b, in[0], in[1]);
    check_same_type(b, in[0], in[2]);
    return build(b, "clamp", ON(in[0], in[1], in[2]), NULL);
}

static ValueId is_infinite(Builder *b, const Step *s) {
    const ValueId x = s->in[0];
    const bool above = integer_of(s, "detect_positive");
    const bool below = integer_of(s, "detect_negative");
    check_floats(b, x);
    if (above && below) return with_number(b, "eq", unary(b, "abs", x), INFINITY);
    if (above || below) return with_number(b, "eq", above ? x : unary(b, "neg", x), INFINITY);
    return filled(b, false, DATATYPE_BOOL, shape_of(b, x));
}

static ValueId choose(Builder *b, const Step *s) {
    check_same_type(b, s->in[1], s->in[2]);
    return where(b, s->in[0], s->in[1], s->in[2]);
}

static ValueId bitwise(Builder *b, const Step *s) {
    return on_integers(b, s, (ElementKind)s->node->rule->variant);
}

static ValueId bitwise_not(Builder *b, const Step *s) {
    if (is_float(b, s->in[0])) return refuse(b, "it takes integers");
    return with_number(b, "sub", unary(b, "neg", s->in[0]), 1);
}

static ValueId shift(Builder *b, const Step *s) {
    return on_integers(b, s, choice_of(s, "direction") ? INTEGER_SHIFT_RIGHT : INTEGER_SHIFT_LEFT);
}

static ValueId cast_to(Builder *b, const Step *s) {
    return converted(b, s->in[0], onnx_datatype(integer_of(s, "to")));
}

static ValueId cast_like(Builder *b, const Step *s) {
    return converted(b, s->in[0], datatype_of(b, s->in[1]));
}

// These concern only the types of 8 bits and fewer, which we have not.
#define NARROWING FLAG("saturate", 1), CHOICE("round_mode", "up", "down", "nearest")

static const char *const directions[] = {"LEFT", "RIGHT", NULL};

// clang-format off
static const OnnxRule rules[] = {
    {"Abs", 1, {1, 1}, same_unary, "abs"},
    {"Add", 7, {2, 2}, fold, "add"},
    {"And", 7, {2, 2}, fold, "logical_and"},
    {"BitShift", 11, {2, 2}, shift,
     .attributes = {{"direction", ONNX_STRING, REQUIRED, .choices = directions}}},
    {"BitwiseAnd", 18, {2, 2}, bitwise, .variant = INTEGER_AND},
    {"BitwiseNot", 18, {1, 1}, bitwise_not},
    {"BitwiseOr", 18, {2, 2}, bitwise, .variant = INTEGER_OR},
    {"BitwiseXor", 18, {2, 2}, bitwise, .variant = INTEGER_XOR},
    {"Cast", 6, {1, 1}, cast_to, .attributes = {TYPE("to", REQUIRED), NARROWING}},
    {"CastLike", 15, {2, 2}, cast_like, .attributes = {NARROWING}, .unread = INPUT(1)},
    {"Ceil", 1, {1, 1}, ceiling},
    {"Clip", 11, {1, 3}, clip, .takes_numbers = true},
    {"Cos", 7, {1, 1}, float_unary, "cos"},
    {"Cosh", 9, {1, 1}, hyperbolic_cosine, .widens = true},
    {"Div", 7, {2, 2}, divide, "div", .takes_numbers = true},
    {"Equal", 7, {2, 2}, fold, "eq"},
    {"Erf", 9, {1, 1}, float_unary, "erf"},
    {"Exp", 1, {1, 1}, float_unary, "exp"},
    {"Expm1", 29, {1, 1}, float_unary, "expm1"},
    {"Floor", 1, {1, 1}, same_unary, "floor"},
    {"Greater", 7, {2, 2}, fold, "gt"},
    {"GreaterOrEqual", 12, {2, 2}, fold, "ge"},
    {"IsInf", 10, {1, 1}, is_infinite,
     .attributes = {FLAG("detect_negative", 1), FLAG("detect_positive", 1)}},
    {"IsNaN", 9, {1, 1}, same_unary, "isnan"},
    {"Less", 7, {2, 2}, fold, "lt"},
    {"LessOrEqual", 12, {2, 2}, fold, "le"},
    {"Log", 1, {1, 1}, float_unary, "log"},
    {"Log1p", 29, {1, 1}, float_unary, "log1p"},
    {"Max", 6, {1, ANY_NUMBER}, fold, "maximum"},
    {"Mean", 6, {1, ANY_NUMBER}, mean, "add", .widens = true},
    {"Min", 6, {1, ANY_NUMBER}, fold, "minimum"},
    {"Mod", 10, {2, 2}, mod, .attributes = {FLAG("fmod", 0)}},
    {"Mul", 7, {2, 2}, fold, "mul", .takes_numbers = true},
    {"Neg", 1, {1, 1}, same_unary, "neg"},
    {"Not", 1, {1, 1}, same_unary, "logical_not"},
    {"Or", 7, {2, 2}, fold, "logical_or"},
    {"Pow", 7, {2, 2}, power, .takes_numbers = true},
    {"Reciprocal", 1, {1, 1}, reciprocal},
    {"Round", 11, {1, 1}, nearest, .widens = true},
    {"Sign", 9, {1, 1}, same_unary, "sign"},
    {"Sin", 7, {1, 1}, float_unary, "sin"},
    {"Sinh", 9, {1, 1}, hyperbolic_sine, .widens = true},
    {"Sqrt", 1, {1, 1}, float_unary, "sqrt"},
    {"Sub", 7, {2, 2}, fold, "sub"},
    {"Sum", 6, {1, ANY_NUMBER}, fold, "add"},
    {"Tan", 7, {1, 1}, tangent, "sin", .widens = true},
    {"Where", 9, {3, 3}, choose, .takes_numbers = true},
    {"Xor", 7, {2, 2}, fold, "ne"},
};
// clang-format on

const OnnxRules arithmetic_rules = {rules, COUNT_OF(rules)};
