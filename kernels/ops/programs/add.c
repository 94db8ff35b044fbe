#include "kernels/ops/building.h"

FORMULA void add_pair(const real *in, real *out, const real *p) {
    out[0] = in[0] + in[1];
}

KERNEL(add_pair, LOOP_MAP, 2, 1);

#ifdef OP_ROW
static void forward(Lane *lane, const Call *call) {
    arithmetic_launch(lane, call, &add_pair_formula, TASKS_ADD_INTEGERS);
}

static void backward(Lane *lane, const Call *call) {
    for (int i = 0; i < 2; i++) copy_tensor(lane, &call->gradients[i], &call->upstream[0]);
}
#endif

ROW(add, .summary = "a + b", .inputs = {ARITHMETIC_INPUTS}, .outputs = {DATA_OUTPUT},
    .infer = arithmetic_infer, .forward = forward, .backward = backward);
