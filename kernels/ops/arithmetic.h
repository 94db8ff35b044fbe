// Elementwise ops whose inputs broadcast. An op's file defines one of
//
//     FORMULA real value(real x)
//     FORMULA real value(real a, real b)
//
// and ends with UNARY or BINARY(name, summary, the ports' kind, what it does to integers). It has
// no backward kernel: its gradient is a line in daemon/graph/derivatives.c.
#pragma once

#include "kernels/math/elementary.h"
#include "kernels/ops/building.h"

#define ARITHMETIC_ROW(op, text, for_integers, ...)                                                \
    ROW(op, .summary = (text), .inputs = {__VA_ARGS__}, .outputs = {DATA_OUTPUT},                  \
        .is_elementwise = true, .infer = arithmetic_infer, .forward = arithmetic_forward,          \
        .forward_formula = &op##_forward_formula, .variant = (for_integers))

#define UNARY(op, text, kind, for_integers)                                                        \
    FORMULA void op##_forward(const real *in, real *out, const real *p) {                          \
        out[0] = value(in[0]);                                                                     \
    }                                                                                              \
    KERNEL(op##_forward, LOOP_MAP, 1, 1);                                                          \
    ARITHMETIC_ROW(op, text, for_integers, {"x", kind, GRADIENT("grad_x")})

#define BINARY(op, text, kind, for_integers)                                                       \
    FORMULA void op##_forward(const real *in, real *out, const real *p) {                          \
        out[0] = value(in[0], in[1]);                                                              \
    }                                                                                              \
    KERNEL(op##_forward, LOOP_MAP, 2, 1);                                                          \
    ARITHMETIC_ROW(op, text, for_integers, {"a", kind, GRADIENT("grad_a")},                        \
                   {"b", kind, GRADIENT("grad_b")})

// Comparisons and logic give BOOL, which is true for the `accepted` outcomes of elementwise.h. One
// input alone stands on both sides.
#define PREDICATE_ROW(op, text, launch, accepted, ...)                                             \
    ROW(op, .summary = (text), .inputs = {__VA_ARGS__}, .outputs = {{"y", PORT_FLAGS}},            \
        .is_elementwise = true, .infer = predicate_infer, .forward = (launch),                     \
        .variant = (accepted))

// clang-format off
#define TESTED_INPUT(name, kind) {name, kind, .derivative = DERIVATIVE_CONSTANT}
// clang-format on

#define COMPARISON(op, text, accepted)                                                             \
    PREDICATE_ROW(op, text, comparison_forward, accepted, TESTED_INPUT("a", PORT_OPERAND),         \
                  TESTED_INPUT("b", PORT_OPERAND))

#ifdef OP_ROW
// The output has the shape that the inputs broadcast to.
Status broadcast_infer(Call *call, Datatype datatype);
// Work over that shape, on the call's inputs.
Elementwise broadcast_work(const Call *call, ElementKind kind);
Map broadcast_map(const Call *call);

Status arithmetic_infer(Call *call);
void arithmetic_forward(Lane *lane, const Call *call);

Status predicate_infer(Call *call);
void comparison_forward(Lane *lane, const Call *call);
void logic_forward(Lane *lane, const Call *call);
#endif
