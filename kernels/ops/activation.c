#include "kernels/ops/activation.h"

enum { X, LEARNED = CHANNEL_INPUT };

void activation_launch_formula(Lane *lane, const Call *call, const Formula *formula) {
    Map map = op_map(call, formula);
    map.inputs[0] = map_operand(&call->inputs[X], &map.shape);
    map.inputs[1] = map_operand(&call->upstream[0], &map.shape);
    map.outputs[0] = map_operand(call->backward ? call->gradients : call->outputs, &map.shape);
    map_launch(lane, &map);
}

void activation_launch(Lane *lane, const Call *call) {
    const Op *op = call->op;
    activation_launch_formula(lane, call,
                              call->backward ? op->backward_formula : op->forward_formula);
}

Axis activation_axis(const Call *call, int parameter) {
    return axis_of(&call->inputs[X].shape, op_checked_dimension(call, parameter));
}

static bool has_channels(const Call *call) {
    return tensor_is_present(&call->inputs[LEARNED]) && tensor_count(&call->inputs[LEARNED]) != 1;
}

static Axis channels_of(const Call *call) {
    const Tensor *x = &call->inputs[X];
    return has_channels(call) ? axis_of(&x->shape, 1) : (Axis){tensor_count(x), 1, 1};
}

Status channel_activation_infer(Call *call) {
    const Tensor *x = &call->inputs[X];
    const Shape *learned = &call->inputs[LEARNED].shape;
    const size_t count = shape_product(call->symbols, learned);
    // An unknown length may turn out to be 1, or the channels'.
    if (tensor_is_present(&call->inputs[LEARNED]) && dim_is_known(count) && count != 1 &&
        (x->shape.rank < 2 || learned->rank != 1 ||
         !dims_unify(call->symbols, learned->dims[0], x->shape.dims[1])))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"%s\" has shape %s, and \"x\" has %s: it needs one element, or one "
                    "for each channel (dimension 1 of x)",
                    call->op->inputs[LEARNED].name, shape_text(learned).text,
                    shape_text(&x->shape).text);
    return op_infer_like_input(call);
}

Status channel_activation_prepare(Call *call) {
    if (tensor_is_present(&call->gradients[LEARNED]))
        call->scratch_bytes =
            call->backend->channel_sum_scratch(channels_of(call), call->inputs[X].datatype);
    return STATUS_OK;
}

static Map channel_map(const Call *call, const Formula *formula) {
    Map map = op_map(call, formula);
    const Tensor *learned = &call->inputs[LEARNED];
    map.channels = channels_of(call);
    map.inputs[X] = map_operand(&call->inputs[X], &map.shape);
    map.inputs[LEARNED] = (Operand){.data = learned->data,
                                    .datatype = learned->datatype,
                                    .constant = call->parameters[0],
                                    .strides = {[1] = has_channels(call)}};
    return map;
}

void channel_activation_forward(Lane *lane, const Call *call) {
    Map map = channel_map(call, call->op->forward_formula);
    map.outputs[0] = map_operand(&call->outputs[0], &map.shape);
    map_launch(lane, &map);
}

void channel_activation_backward(Lane *lane, const Call *call) {
    Map map = channel_map(call, call->op->backward_formula);
    map.inputs[2] = map_operand(&call->upstream[0], &map.shape);
    map.outputs[1] = map_operand(&call->gradients[X], &map.shape);
    map.sum = call->gradients[LEARNED];
    map_launch(lane, &map);
}
