#include "daemon/onnx/integers.h"

#include "daemon/graph/row_rules.h"
#include "kernels/ops/arithmetic.h"

// The kernel reads each input in its own type, and keeps what fits of the result.
static Status infer(Call *call) {
    return broadcast_infer(call, call->inputs[1].datatype);
}

// clang-format off
#define INTEGER_OPERATOR(name, kind)                                                               \
    {name, {{{{"a", PORT_INDEX}, ROLE_INPUT, 0}, {{"b", PORT_INDEX}, ROLE_INPUT, 1}}, 2},          \
     {{{{"y", PORT_INDEX}, ROLE_OUTPUT}}, 1}, no_parameters, row_infer, .launch = row_launch,      \
     .row = &(const Op){name, .inputs = {{"a", PORT_INDEX}, {"b", PORT_INDEX}},                    \
                        .outputs = {{"y", PORT_INDEX}}, .infer = infer,                            \
                        .forward = arithmetic_forward, .variant = (kind)}}
// clang-format on

static const Parameter no_parameters[] = {NO_PARAMETERS};

static const Operator operators[] = {
    INTEGER_OPERATOR("wrapping_cast", INTEGER_ADD),
    INTEGER_OPERATOR("quotient", INTEGER_QUOTIENT),
    INTEGER_OPERATOR("position", INTEGER_POSITION),
    INTEGER_OPERATOR("bitwise_and", INTEGER_AND),
    INTEGER_OPERATOR("bitwise_or", INTEGER_OR),
    INTEGER_OPERATOR("bitwise_xor", INTEGER_XOR),
    INTEGER_OPERATOR("shift_left", INTEGER_SHIFT_LEFT),
    INTEGER_OPERATOR("shift_right", INTEGER_SHIFT_RIGHT),
};

ValueId integer_binary(Builder *builder, ElementKind kind, ValueId a, ValueId b) {
    const Operator *op = operators;
    while (op->row->variant != kind) op++;
    ValueId result = NO_VALUE;
    build_again(builder, &(Node){op, builder->origin, .input_count = 2}, (ValueId[]){a, b},
                &result);
    return result;
}

ValueId integer_wrapped(Builder *builder, ValueId x, ValueId zero) {
    return integer_binary(builder, INTEGER_ADD, x, zero);
}

bool is_integer_operator(const Operator *op) {
    return op->row && op->row->infer == infer;
}
