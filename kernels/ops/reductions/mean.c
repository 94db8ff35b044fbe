#include "kernels/ops/reduction.h"

extern const Op op_scale;

static void forward(Lane *lane, const Call *call) {
    reduction_sum(lane, call, (double)reduced_count(call));
}

static void backward(Lane *lane, const Call *call) {
    if (!tensor_is_present(call->gradients)) return;
    Map map = op_map(call, op_scale.forward_formula);
    Tensor upstream = call->upstream[0];
    upstream.shape = reduced_shape(call);
    map.parameters[0] = 1 / (double)reduced_count(call);
    map.inputs[0] = map_operand(&upstream, &map.shape);
    map.outputs[0] = map_operand(call->gradients, &map.shape);
    map_launch(lane, &map);
}

ROW(mean, .summary = "The mean of all of x, or along dim",
    .inputs = {{"x", PORT_REAL, GRADIENT("grad_x")}}, .outputs = {DATA_OUTPUT},
    .parameters = {REDUCTION_PARAMETERS}, .infer = reduction_infer, .prepare = reduction_prepare,
    .forward = forward, .backward = backward);
