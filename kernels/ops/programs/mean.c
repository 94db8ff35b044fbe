#include "kernels/ops/building.h"

enum { DIM };

FORMULA void mean_share(const real *in, real *out, const real *p) {
    out[0] = in[0] * p[0];
}

KERNEL(mean_share, LOOP_MAP, 1, 1);

#ifdef OP_ROW
static bool is_of_all(const Call *call) {
    return isinf(call->parameters[DIM]);
}

static Axis averaged_axis(const Call *call) {
    const Tensor *x = &call->inputs[0];
    return is_of_all(call) ? (Axis){1, tensor_count(x), 1}
                           : axis_of(&x->shape, op_checked_dimension(call, DIM));
}

static Status infer(Call *call) {
    int dimension = 0;
    call->outputs[0] = (Tensor){.datatype = call->inputs[0].datatype};
    if (is_of_all(call)) return STATUS_OK;
    TRY(op_dimension(call, DIM, &dimension));
    call->outputs[0].shape = shape_without(&call->inputs[0].shape, dimension);
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    const Axis axis = averaged_axis(call);
    lane->backend->sum_axis(lane, call->inputs, axis, call->outputs, (double)axis.length);
}

static void backward(Lane *lane, const Call *call) {
    if (!tensor_is_present(call->gradients)) return;
    const Axis axis = averaged_axis(call);
    Map map = op_map(call, &mean_share_formula);
    Tensor upstream = call->upstream[0];
    Tensor gradient = call->gradients[0];
    upstream.shape = (Shape){3, {axis.outer, 1, axis.inner}};
    gradient.shape = map.shape = (Shape){3, {axis.outer, axis.length, axis.inner}};
    map.parameters[0] = 1 / (double)axis.length;
    map.inputs[0] = map_operand(&upstream, &map.shape);
    map.outputs[0] = map_operand(&gradient, &map.shape);
    map_launch(lane, &map);
}
#endif

ROW(mean, .summary = "The mean of all of x, or along dim", .inputs = {{"x", GRADIENT("grad_x")}},
    .outputs = {DATA_OUTPUT}, .parameters = {DIMENSION_PARAMETER(INFINITY)}, .infer = infer,
    .forward = forward, .backward = backward);
