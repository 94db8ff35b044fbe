#include "kernels/ops/building.h"

FORMULA void mul_pair(const real *in, real *out, const real *p) {
    out[0] = in[0] * in[1];
}

KERNEL(mul_pair, LOOP_MAP, 2, 1);

#ifdef OP_ROW
static void forward(Lane *lane, const Call *call) {
    arithmetic_launch(lane, call, &mul_pair_formula, TASKS_MULTIPLY_INTEGERS);
}

static void backward(Lane *lane, const Call *call) {
    for (int i = 0; i < 2; i++)
        map_pair(lane, call, &mul_pair_formula, &call->upstream[0], &call->inputs[1 - i],
                 &call->gradients[i]);
}
#endif

ROW(mul, .summary = "a * b", .inputs = {ARITHMETIC_INPUTS}, .outputs = {DATA_OUTPUT},
    .infer = arithmetic_infer, .forward = forward, .backward = backward);
