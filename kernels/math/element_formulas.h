// What each kind of work in elementwise.h does.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/math/scalar.h"

#include <math.h>

// Where an element lies in each operand.
typedef struct {
    size_t output;
    size_t inputs[MAX_ELEMENT_INPUTS];
} Offsets;

SCALAR Offsets offsets_of(const Elementwise *work, size_t index) {
    Offsets at = {0};
    for (int d = work->shape.rank - 1; d >= 0; d--) {
        const size_t rest = d > 0 ? index / work->shape.dims[d] : 0;
        const size_t position = index - rest * work->shape.dims[d];
        at.output += position * work->output.strides[d];
        for (int k = 0; k < MAX_ELEMENT_INPUTS; k++)
            at.inputs[k] += position * work->inputs[k].strides[d];
        index = rest;
    }
    return at;
}

SCALAR uint64_t integer_at(const Operand *input, size_t offset) {
    if (!input->data) return (uint64_t)(int64_t)input->constant;
    return (uint64_t)load_integer(input->data, input->datatype, offset);
}

SCALAR bool is_true_at(const Operand *input, size_t offset) {
    if (datatype_is_float(input->datatype))
        return load_double(input->data, input->datatype, offset) != 0;
    return integer_at(input, offset) != 0;
}

SCALAR bool integer_is_below(uint64_t a, uint64_t b, Datatype datatype) {
    return datatype == DATATYPE_UINT64 ? a < b : (int64_t)a < (int64_t)b;
}

// A negative power is cut toward zero, which leaves something only of 1 and -1.
SCALAR uint64_t integer_power(uint64_t base, uint64_t exponent, Datatype datatype) {
    if (integer_is_below(exponent, 0, datatype) && base != 1 && base != UINT64_MAX) return 0;
    uint64_t power = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2 == 1) power *= base;
    return power;
}

// By magnitudes, since the lowest INT64 over -1 would trap.
SCALAR uint64_t integer_quotient(uint64_t a, uint64_t b, Datatype datatype) {
    if (b == 0) return 0;
    const bool a_is_negative = integer_is_below(a, 0, datatype);
    const bool b_is_negative = integer_is_below(b, 0, datatype);
    const uint64_t size = (a_is_negative ? 0 - a : a) / (b_is_negative ? 0 - b : b);
    return a_is_negative == b_is_negative ? size : 0 - size;
}

SCALAR uint64_t integer_shifted_right(uint64_t a, uint64_t places, Datatype datatype) {
    const uint64_t sign = integer_is_below(a, 0, datatype) ? UINT64_MAX : 0;
    return places < 64 ? sign ^ ((a ^ sign) >> places) : sign;
}

SCALAR uint64_t integer_result(ElementKind kind, uint64_t a, uint64_t b, Datatype datatype) {
    switch (kind) {
    case INTEGER_ADD: return a + b;
    case INTEGER_SUBTRACT: return a - b;
    case INTEGER_MULTIPLY: return a * b;
    case INTEGER_POWER: return integer_power(a, b, datatype);
    case INTEGER_MINIMUM: return integer_is_below(a, b, datatype) ? a : b;
    case INTEGER_MAXIMUM: return integer_is_below(a, b, datatype) ? b : a;
    case INTEGER_NEGATE: return 0 - a;
    case INTEGER_ABS: return integer_is_below(a, 0, datatype) ? 0 - a : a;
    case INTEGER_SIGN: return integer_is_below(a, 0, datatype) ? UINT64_MAX : a != 0;
    case INTEGER_QUOTIENT: return integer_quotient(a, b, datatype);
    case INTEGER_POSITION: return integer_is_below(a, 0, datatype) ? a + b : a;
    case INTEGER_AND: return a & b;
    case INTEGER_OR: return a | b;
    case INTEGER_XOR: return a ^ b;
    case INTEGER_SHIFT_LEFT: return b < 64 ? a << b : 0;
    case INTEGER_SHIFT_RIGHT: return integer_shifted_right(a, b, datatype);
    default: return a * a;
    }
}

// Without a branch, which data would make unpredictable.
SCALAR unsigned order_from(bool is_less, bool is_equal, bool is_greater) {
    return (unsigned)(is_less * ORDER_LESS + is_equal * ORDER_EQUAL + is_greater * ORDER_GREATER +
                      !(is_less | is_equal | is_greater) * ORDER_NONE);
}

SCALAR unsigned order_of(const Operand *inputs, const size_t *at) {
    const Datatype datatype = inputs->datatype;
    if (datatype_is_float(datatype)) {
        const double a = load_double(inputs[0].data, datatype, at[0]);
        const double b = load_double(inputs[1].data, datatype, at[1]);
        return order_from(a < b, a == b, b < a);
    }
    const uint64_t a = integer_at(&inputs[0], at[0]);
    const uint64_t b = integer_at(&inputs[1], at[1]);
    return order_from(integer_is_below(a, b, datatype), a == b, integer_is_below(b, a, datatype));
}

SCALAR unsigned truth_of(const Operand *inputs, const size_t *at) {
    return 1U << (is_true_at(&inputs[0], at[0]) + is_true_at(&inputs[1], at[1]));
}

SCALAR void store_range(const Elementwise *work, size_t position) {
    const Operand *in = work->inputs;
    const Operand *out = &work->output;
    if (datatype_is_float(out->datatype))
        store_double(out->data, out->datatype, position,
                     fma((double)position, in[1].constant, in[0].constant));
    else
        store_integer(out->data, out->datatype, position,
                      integer_at(&in[0], 0) + position * integer_at(&in[1], 0));
}

// `kind` is the work's own. A loop that passes a constant gets only that case.
SCALAR void apply_element(const Elementwise *work, ElementKind kind, const Offsets *at) {
    const Operand *in = work->inputs;
    const Operand *out = &work->output;
    if (kind == ELEMENT_COPY) {
        copy_element(out->data, at->output, in[0].data, at->inputs[0], out->datatype);
    } else if (kind == ELEMENT_SELECT) {
        const size_t is_first = is_true_at(&in[0], at->inputs[0]);
        const size_t offset = at->inputs[2] + is_first * (at->inputs[1] - at->inputs[2]);
        copy_element(out->data, at->output, in[2 - is_first].data, offset, out->datatype);
    } else if (kind == ELEMENT_COMPARE || kind == ELEMENT_LOGIC) {
        const unsigned outcome =
            kind == ELEMENT_COMPARE ? order_of(in, at->inputs) : truth_of(in, at->inputs);
        ((uint8_t *)out->data)[at->output] = (outcome & work->accepted) != 0;
    } else if (kind == ELEMENT_RANGE) {
        store_range(work, at->output);
    } else {
        const uint64_t result = integer_result(kind, integer_at(&in[0], at->inputs[0]),
                                               integer_at(&in[1], at->inputs[1]), out->datatype);
        store_integer(out->data, out->datatype, at->output,
                      out->datatype == DATATYPE_BOOL ? result != 0 : result);
    }
}
