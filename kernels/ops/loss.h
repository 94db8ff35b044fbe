// Elementwise losses. An op's file defines
//
//     FORMULA real value(const real *in, const real *p)
//     FORMULA real slope(const real *in, const real *p)     the derivative by in[0]
//     FORMULA real target_slope(const real *in, const real *p)     the derivative by in[1]
//
// where `in` holds one element of each input, and p its parameters from FIRST_PARAMETER on. It ends
// with LOSS(name, summary, parameters...), or with LOSS_KERNELS, TARGET_KERNEL and LOSS_ROW if it
// has other inputs or forms.
#pragma once

#include "kernels/ops/formula.h"

enum { Y_PRED, Y_TRUE };

// Parameter 0 is the reduction. In a formula its place holds what the reduction scales a term by.
enum { REDUCTION, TERM_SCALE = REDUCTION, FIRST_PARAMETER };

typedef enum { REDUCTION_MEAN, REDUCTION_SUM, REDUCTION_NONE, REDUCTION_BATCH_MEAN } Reduction;

// The backward kernel's last input is the upstream gradient.
#define LOSS_KERNELS(op, input_count, value, slope)                                                \
    FORMULA void op##_forward(const real *in, real *out, const real *p) {                          \
        out[0] = value(in, p);                                                                     \
    }                                                                                              \
    FORMULA void op##_backward(const real *in, real *out, const real *p) {                         \
        out[0] = value(in, p);                                                                     \
        out[1] = slope(in, p) * (p[TERM_SCALE] * in[input_count]);                                 \
    }                                                                                              \
    KERNEL(op##_forward, LOOP_SUM, input_count, 1);                                                \
    KERNEL(op##_backward, LOOP_SUM, (input_count) + 1, 2)

// A target is seldom trained, so its gradient takes a pass of its own and costs the others nothing.
#define TARGET_KERNEL(op, input_count, target_slope)                                               \
    FORMULA void op##_target(const real *in, real *out, const real *p) {                           \
        out[0] = target_slope(in, p) * (p[TERM_SCALE] * in[input_count]);                          \
    }                                                                                              \
    KERNEL(op##_target, LOOP_MAP, (input_count) + 1, 1)

// clang-format off
#define LOSS_INPUTS {"y_pred", GRADIENT("grad_y_pred")}, {"y_true", .derivative = DERIVATIVE_COMPUTED}
#define LOSS_OUTPUT {"loss", .gradient = "grad_loss"}
#define WEIGHT_INPUT(name) {name, .optional = true}
// clang-format on
#define REDUCTION_PARAMETER CHOICE_PARAMETER("reduction", REDUCTION_MEAN, loss_reductions)

#define LOSS_ROW(op, text, launch, ...)                                                            \
    ROW(op, .summary = (text), .outputs = {LOSS_OUTPUT}, .is_loss = true, .is_elementwise = true,  \
        .infer = loss_infer, .forward = (launch), .backward = (launch),                            \
        .forward_formula = &op##_forward_formula, .backward_formula = &op##_backward_formula,      \
        __VA_ARGS__)

#define LOSS(op, text, ...)                                                                        \
    LOSS_KERNELS(op, 2, value, slope);                                                             \
    TARGET_KERNEL(op, 2, target_slope);                                                            \
    LOSS_ROW(op, text, loss_launch, .inputs = {LOSS_INPUTS},                                       \
             .target_formula = &op##_target_formula,                                               \
             .parameters = {REDUCTION_PARAMETER, __VA_ARGS__})

#ifdef OP_ROW
extern const char *const loss_reductions[];

// A loss over terms shaped as `terms`: a scalar, or those terms.
Tensor loss_output(const Call *call, const Tensor *terms);
// What the sum of those terms is divided by.
double loss_divisor(const Call *call, const Shape *terms);

// Optional inputs are weights, which broadcast; the others must have one shape.
Status loss_infer(Call *call);
void loss_launch(Lane *lane, const Call *call);
// `target_formula` runs too if the call wants the gradient by y_true.
void loss_launch_formulas(Lane *lane, const Call *call, const Formula *formula,
                          const Formula *target_formula);
#endif
