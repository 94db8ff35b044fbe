#include "kernels/ops/activation.h"
#include "kernels/ops/arithmetic.h"

enum { FACTOR };

FORMULA real value(real x, const real *p) {
    return p[FACTOR] * x;
}

FORMULA real slope(real x, const real *p) {
    return p[FACTOR];
}

ACTIVATION_KERNELS(scale, value, slope);

#ifdef OP_ROW
static void launch(Lane *lane, const Call *call) {
    if (datatype_is_float(call->inputs[0].datatype)) {
        activation_launch(lane, call);
        return;
    }
    Elementwise work = broadcast_work(call, INTEGER_MULTIPLY);
    work.inputs[1].constant = call->parameters[FACTOR];
    elementwise_launch(lane, &work);
}
#endif

ROW(scale, .summary = "factor * x", .inputs = {{"x", PORT_ARITHMETIC, GRADIENT("grad_x")}},
    .outputs = {DATA_OUTPUT}, .parameters = {REAL_PARAMETER("factor", 1)}, .is_elementwise = true,
    .infer = op_infer_like_input, .forward = launch, .backward = launch,
    .forward_formula = &scale_forward_formula, .backward_formula = &scale_backward_formula);
