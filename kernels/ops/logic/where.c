#include "kernels/ops/arithmetic.h"

enum { CONDITION, A, B };

static Status infer(Call *call) {
    return broadcast_infer(call, call->inputs[A].datatype);
}

static void forward(Lane *lane, const Call *call) {
    Elementwise work = broadcast_work(call, ELEMENT_SELECT);
    elementwise_launch(lane, &work);
}

ROW(where, .summary = "a where condition is not zero, and otherwise b",
    .inputs = {TESTED_INPUT("condition", PORT_FLAGS),
               {"a", PORT_OPERAND, GRADIENT("grad_a")},
               {"b", PORT_OPERAND, GRADIENT("grad_b")}},
    .outputs = {DATA_OUTPUT}, .is_elementwise = true, .infer = infer, .forward = forward);
