// Activations. An op's file defines
//
//     FORMULA real value(real x, const real *p)
//     FORMULA real slope(real x, const real *p)
//
// where p holds its parameters in order, and ends with ACTIVATION(name, summary, parameters...).
#pragma once

#include "kernels/ops/formula.h"

// clang-format off
#define ACTIVATION_INPUT {"x", GRADIENT("grad_x")}
#define ACTIVATION_OUTPUT {"y", .gradient = "grad_y"}
// clang-format on
#define DIM_PARAMETER INTEGER_PARAMETER("dim", -1, -MAX_RANK, MAX_RANK - 1)

#define ACTIVATION_KERNELS(name, value, slope)                                                     \
    FORMULA void name##_forward(const real *in, real *out, const real *p) {                        \
        out[0] = value(in[0], p);                                                                  \
    }                                                                                              \
    FORMULA void name##_backward(const real *in, real *out, const real *p) {                       \
        out[0] = slope(in[0], p) * in[1];                                                          \
    }                                                                                              \
    KERNEL(name##_forward, LOOP_MAP, 1, 1);                                                        \
    KERNEL(name##_backward, LOOP_MAP, 2, 1)

#define ACTIVATION_ROW(op, text, check, launch, ...)                                               \
    ROW(op, .summary = (text), .inputs = {ACTIVATION_INPUT}, .outputs = {ACTIVATION_OUTPUT},       \
        .is_elementwise = true, .infer = (check), .forward = (launch), .backward = (launch),       \
        .forward_formula = &op##_forward_formula, .backward_formula = &op##_backward_formula,      \
        .parameters = {__VA_ARGS__})

// For an op whose own shape rule, `check`, refuses what the ranges of its parameters cannot.
#define CHECKED_ACTIVATION(op, text, check, ...)                                                   \
    ACTIVATION_KERNELS(op, value, slope);                                                          \
    ACTIVATION_ROW(op, text, check, activation_launch, __VA_ARGS__)

#define ACTIVATION(op, text, ...) CHECKED_ACTIVATION(op, text, op_infer_like_input, __VA_ARGS__)

// An activation with a learned value for each channel. Its file defines
//
//     FORMULA real value(real x, real learned)
//     FORMULA void slopes(real x, real learned, real *by_x, real *by_learned)
//
// If the input `port` is optional, the first parameter stands in for it.
#define CHANNEL_ACTIVATION(op, text, port, is_optional, ...)                                       \
    FORMULA void op##_forward(const real *in, real *out, const real *p) {                          \
        (void)p;                                                                                   \
        out[0] = value(in[0], in[CHANNEL_INPUT]);                                                  \
    }                                                                                              \
    FORMULA void op##_backward(const real *in, real *out, const real *p) {                         \
        (void)p;                                                                                   \
        slopes(in[0], in[CHANNEL_INPUT], &out[1], &out[0]);                                        \
        out[0] *= in[2];                                                                           \
        out[1] *= in[2];                                                                           \
    }                                                                                              \
    KERNEL(op##_forward, LOOP_CHANNELS, 2, 1);                                                     \
    KERNEL(op##_backward, LOOP_CHANNEL_SUM, 3, 2);                                                 \
    ROW(op, .summary = (text),                                                                     \
        .inputs = {ACTIVATION_INPUT, {#port, .optional = (is_optional), GRADIENT("grad_" #port)}}, \
        .outputs = {ACTIVATION_OUTPUT}, .infer = channel_activation_infer,                         \
        .prepare = channel_activation_prepare, .forward = channel_activation_forward,              \
        .backward = channel_activation_backward, .forward_formula = &op##_forward_formula,         \
        .backward_formula = &op##_backward_formula, .parameters = {__VA_ARGS__})

#ifdef OP_ROW
void activation_launch(Lane *lane, const Call *call);
void activation_launch_formula(Lane *lane, const Call *call, const Formula *formula);
// x around the dimension that a parameter names, once op_dimension() has accepted it.
Axis activation_axis(const Call *call, int parameter);

Status channel_activation_infer(Call *call);
Status channel_activation_prepare(Call *call);
void channel_activation_forward(Lane *lane, const Call *call);
void channel_activation_backward(Lane *lane, const Call *call);
#endif
